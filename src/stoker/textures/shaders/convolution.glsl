uniform $weight_type weights[$weight_count];
uniform vec4 bias;
uniform vec3 window;  // The first window's corner, and the stride.

void main() {
    vec2 corner = window.xy + window.z * position();
    vec2 at;
    vec4 sum = $start;
$taps
    gl_FragColor = clamp($activation, 0.0, 1.0);
}
