uniform vec2 origin;  // Of this quad's sums.

void main() {
    vec2 at = origin + vec2($nbytes.0, 1.0) * position();
    vec4 share = sums_0(at);
#if $nbytes == 2
    share = (256.0 * share + sums_0(at + vec2(1.0, 0.0))) / 257.0;
#endif
    vec4 sum = mix(vec4($low), vec4($high), share) + $residual;
    gl_FragColor = clamp($activation, 0.0, 1.0);
}
