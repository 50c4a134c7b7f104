#version 100
// Covers the viewport, which is one tile.
attribute vec2 corner;
uniform vec2 stoker_target_size;
varying vec2 stoker_position;

void main() {
    stoker_position = corner * stoker_target_size;
    gl_Position = vec4(2.0 * corner - 1.0, 0.0, 1.0);
}
