uniform vec4 kernel;  // Its width and height, and the dilation.
uniform vec4 slide;  // The stride, and the padding before the tensor.

void main() {
    vec2 origin = a_origin(out_quad());
    vec2 corner = slide.xy * out_position() - slide.zw;
    vec2 tap = vec2(0.0);
    vec4 result = vec4(0.0);
    float count = 0.0;
    for (float turn = 0.0; turn < $rounds.0; turn++) {
        vec2 at = corner + kernel.zw * tap;
        vec4 values = a_inside(at) * a_values(origin + at);
        result = MEAN == 1 ? result + values : max(result, values);
        count += a_inside(at);
        tap = tap.x + 1.0 < kernel.x ? vec2(tap.x + 1.0, tap.y) : vec2(0.0, tap.y + 1.0);
        if (tap.y >= kernel.y) break;
    }
    store(MEAN == 1 ? result / count : result);
}
