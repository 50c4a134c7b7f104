uniform vec3 window;  // The first window's corner, and the stride.

void main() {
    vec2 corner = window.xy + window.z * position();
    vec4 largest = vec4(0.0);
    vec4 sum = vec4(0.0);
    float count = 0.0;
    for (int row = 0; row < $kernel; row++) {
        for (int column = 0; column < $kernel; column++) {
            vec2 at = corner + vec2(column, row);
            vec4 value = x(0, at);
            largest = max(largest, value);
            sum += value;
            count += x_inside(at);
        }
    }
    gl_FragColor = $result;
}
