uniform sampler2D ${name}_textures[$textures];
uniform vec2 ${name}_origins[$quads];
uniform vec2 ${name}_texture_size;
uniform vec2 ${name}_size;
const int ${name}_quads = $quads;

float ${name}_inside(vec2 at) {
    vec2 inside = step(-0.5, at) - step(${name}_size - 0.5, at);
    return inside.x * inside.y;
}
vec2 ${name}_coordinates(vec2 texel) { return (texel + 0.5) * (1.0 / ${name}_texture_size); }
$readers
vec4 $name(int quad, vec2 at) {
    vec4 value = vec4(0.0);
$choices
    return value * ${name}_inside(at);
}
