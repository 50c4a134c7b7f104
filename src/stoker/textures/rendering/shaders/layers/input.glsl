uniform sampler2D $name;
uniform vec4 ${name}_grid;  // The tensor's width and height, tiles in a row, and quads.
uniform vec2 ${name}_texel;  // One over the texture's size.

vec2 ${name}_origin(float quad) {
    float row = floor((quad + 0.5) / ${name}_grid.z);
    return vec2(quad - row * ${name}_grid.z, row) * ${name}_grid.xy;
}

// The origin of the following quad.
vec2 ${name}_next(vec2 origin) {
    float x = origin.x + ${name}_grid.x;
    return x < ${name}_grid.x * ${name}_grid.z ? vec2(x, origin.y) : vec2(0.0, origin.y + ${name}_grid.y);
}

float ${name}_inside(vec2 at) {
    vec2 inside = step(-0.5, at) - step(${name}_grid.xy - 0.5, at);
    return inside.x * inside.y;
}

// The values from 0 to 1 at a quad's origin plus a position.
vec4 ${name}_values(vec2 at) {
    vec2 centre = (vec2($nbytes.0 * at.x, at.y) + 0.5) * ${name}_texel;
    vec4 values = texture2D($name, centre);
#if $nbytes == 2
    values = (256.0 * values + texture2D($name, centre + vec2(${name}_texel.x, 0.0))) / 257.0;
#endif
    return values;
}
