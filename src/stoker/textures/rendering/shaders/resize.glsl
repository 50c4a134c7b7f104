// Where a position lies in the image: start + across * x + down * y, with texel centres whole.
uniform vec2 start;
uniform vec2 across;
uniform vec2 down;
uniform vec4 present;  // 1 for each channel that the image has.

vec4 pixel(vec2 at) { return x_0(clamp(at, vec2(0.0), x_size - 1.0)); }

vec4 nearest(vec2 at) { return pixel(floor(at + 0.5)); }

// A GPU's own filter may round its weights to a few bits.
vec4 bilinear(vec2 at) {
    vec2 corner = floor(at);
    vec2 weight = at - corner;
    vec4 upper = mix(pixel(corner), pixel(corner + vec2(1.0, 0.0)), weight.x);
    vec4 lower = mix(pixel(corner + vec2(0.0, 1.0)), pixel(corner + 1.0), weight.x);
    return mix(upper, lower, weight.y);
}

void main() {
    gl_FragColor = present * $interpolation(start + across * position().x + down * position().y);
}
