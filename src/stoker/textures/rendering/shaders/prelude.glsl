precision highp float;
precision highp int;
precision highp sampler2D;

// gl_FragCoord is only of medium precision, and counts from the texture's corner.
varying vec2 stoker_position;
vec2 position() { return floor(stoker_position); }
