// The layer's numbers. Each output quad has a record of blocks, which are read in order.
uniform sampler2D table;
uniform vec4 table_grid;  // The width, the rows of one record, and one over the texture's size.
vec2 cursor;

void open_record() { cursor = vec2(0.0, out_tile() * table_grid.y); }

mat4 next_block() {
    vec2 centre = (cursor + 0.5) * table_grid.zw;
    cursor = cursor.x + 4.0 < table_grid.x ? vec2(cursor.x + 4.0, cursor.y) : vec2(0.0, cursor.y + 1.0);
    return mat4(
        texture2D(table, centre),
        texture2D(table, vec2(centre.x + table_grid.z, centre.y)),
        texture2D(table, vec2(centre.x + 2.0 * table_grid.z, centre.y)),
        texture2D(table, vec2(centre.x + 3.0 * table_grid.z, centre.y)));
}

vec4 bytes(vec4 texel) { return floor(255.0 * texel + 0.5); }

// Four floats: three bytes of mantissa, and one of exponent.
vec4 next_numbers() {
    mat4 block = next_block();
    vec4 mantissa = bytes(block[0]) - 128.0 + (bytes(block[1]) + bytes(block[2]) / 256.0) / 256.0;
    return mantissa / 128.0 * exp2(bytes(block[3]) - 128.0);
}
