/* Runs a network that Network.export_glsl wrote, with nothing but EGL and OpenGL ES 2.0.
 *
 *     cc run_glsl.c -o run_glsl -lEGL -lGLESv2
 *     ./run_glsl FOLDER < input.f32 > output.f32
 *
 * Both are float32 in the model's own order and units. On Mesa without a display, set
 * EGL_PLATFORM=surfaceless. It does each statement of passes.txt as it reads it. For video, keep
 * the textures and programs, and repeat the rest.
 */
#include <EGL/egl.h>
#include <GLES2/gl2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(ok) ((ok) ? (void)0 : (fprintf(stderr, "failed: %s\n", #ok), exit(1)))
#define READ(count, ...) CHECK(fscanf(passes, __VA_ARGS__) == (count))
#define MOST 4096

static FILE *passes;
static GLuint textures[MOST], programs[MOST], program;

static int read_index(void) {
    int index;
    READ(1, "%d", &index);
    CHECK(index >= 0 && index < MOST);
    return index;
}

/* The contents of the file that is named next, or NULL for "-". */
static char *read_file(long *size) {
    char name[64];
    READ(1, "%63s", name);
    if (!strcmp(name, "-")) return NULL;
    FILE *file = fopen(name, "rb");
    CHECK(file && !fseek(file, 0, SEEK_END));
    *size = ftell(file);
    rewind(file);
    char *contents = calloc(*size + 1, 1);
    CHECK(contents && fread(contents, *size, 1, file) == 1);
    fclose(file);
    return contents;
}

static void open_context(void) {
    EGLint wanted[] = {EGL_SURFACE_TYPE, EGL_PBUFFER_BIT, EGL_RENDERABLE_TYPE, EGL_OPENGL_ES2_BIT, EGL_NONE};
    EGLint size[] = {EGL_WIDTH, 1, EGL_HEIGHT, 1, EGL_NONE};
    EGLint version[] = {EGL_CONTEXT_CLIENT_VERSION, 2, EGL_NONE}, found;
    EGLDisplay display = eglGetDisplay(EGL_DEFAULT_DISPLAY);
    EGLConfig config;
    CHECK(eglInitialize(display, NULL, NULL));
    CHECK(eglChooseConfig(display, wanted, &config, 1, &found) && found);
    EGLSurface surface = eglCreatePbufferSurface(display, config, size);
    EGLContext context = eglCreateContext(display, config, EGL_NO_CONTEXT, version);
    CHECK(eglMakeCurrent(display, surface, surface, context));

    static const GLfloat corners[] = {0, 0, 1, 0, 0, 1, 1, 1};
    GLuint framebuffer;
    glDisable(GL_DITHER);
    glEnableVertexAttribArray(0);
    glVertexAttribPointer(0, 2, GL_FLOAT, GL_FALSE, 0, corners);
    glGenFramebuffers(1, &framebuffer);
    glBindFramebuffer(GL_FRAMEBUFFER, framebuffer);
}

static void make_texture(void) {
    int index = read_index(), width, height;
    long size;
    READ(2, "%d %d", &width, &height);
    char *texels = read_file(&size);
    CHECK(!texels || size == 4L * width * height);
    glGenTextures(1, &textures[index]);
    glBindTexture(GL_TEXTURE_2D, textures[index]);
    glTexParameteri(GL_TEXTURE_2D, GL_TEXTURE_MIN_FILTER, GL_NEAREST);
    glTexParameteri(GL_TEXTURE_2D, GL_TEXTURE_MAG_FILTER, GL_NEAREST);
    glTexParameteri(GL_TEXTURE_2D, GL_TEXTURE_WRAP_S, GL_CLAMP_TO_EDGE);
    glTexParameteri(GL_TEXTURE_2D, GL_TEXTURE_WRAP_T, GL_CLAMP_TO_EDGE);
    glTexImage2D(GL_TEXTURE_2D, 0, GL_RGBA, width, height, 0, GL_RGBA, GL_UNSIGNED_BYTE, texels);
    free(texels);
}

static void make_program(void) {
    GLuint made = programs[read_index()] = glCreateProgram();
    GLint linked;
    for (int stage = 0; stage < 2; stage++) {
        long size;
        char *source = read_file(&size);
        GLuint shader = glCreateShader(stage ? GL_FRAGMENT_SHADER : GL_VERTEX_SHADER);
        glShaderSource(shader, 1, (const char **)&source, NULL);
        glCompileShader(shader);
        glAttachShader(made, shader);
        free(source);
    }
    glBindAttribLocation(made, 0, "corner");
    glLinkProgram(made);
    glGetProgramiv(made, GL_LINK_STATUS, &linked);
    CHECK(linked);
}

static void set_sampler(void) {
    char name[64];
    int unit;
    READ(2, "%63s %d", name, &unit);
    glActiveTexture(GL_TEXTURE0 + unit);
    glBindTexture(GL_TEXTURE_2D, textures[read_index()]);
    glUniform1i(glGetUniformLocation(program, name), unit);
}

static void set_uniform(void) {
    char name[64];
    int count;
    GLfloat values[4];
    READ(2, "%63s %d", name, &count);
    CHECK(count == 1 || count == 2 || count == 4);
    for (int i = 0; i < count; i++) READ(1, "%f", &values[i]);
    GLint place = glGetUniformLocation(program, name);
    (count == 1 ? glUniform1fv : count == 2 ? glUniform2fv : glUniform4fv)(place, 1, values);
}

static void attach(int texture) {
    glFramebufferTexture2D(GL_FRAMEBUFFER, GL_COLOR_ATTACHMENT0, GL_TEXTURE_2D, textures[texture], 0);
}

static void draw(void) {
    int x, y, width, height;
    attach(read_index());
    READ(4, "%d %d %d %d", &x, &y, &width, &height);
    glViewport(x, y, width, height);
    glDrawArrays(GL_TRIANGLE_STRIP, 0, 4);
}

/* Moves the input from stdin to its texture, or the output from its texture to stdout. */
static void transfer(int is_input) {
    int texture = read_index(), channels, height, width, columns;
    READ(4, "%d %d %d %d", &channels, &height, &width, &columns);
    int across = 2 * width * columns, down = height * ((channels - 1) / 4 / columns + 1);
    unsigned char *texels = calloc(across, 4L * down);
    CHECK(texels);
    attach(texture);
    if (!is_input) glReadPixels(0, 0, across, down, GL_RGBA, GL_UNSIGNED_BYTE, texels);
    for (int channel = 0; channel < channels; channel++) {
        float low, span, value;
        READ(2, "%f %f", &low, &span);
        for (int at = 0; at < height * width; at++) {
            long x = channel / 4 % columns * width + at % width;
            long y = channel / 4 / columns * height + at / width;
            unsigned char *high = texels + 4 * (y * across + 2 * x) + channel % 4;
            if (is_input) {
                CHECK(fread(&value, sizeof value, 1, stdin) == 1);
                CHECK(value >= low && value <= low + span);
                int level = (double)(value - low) / span * 65535 + 0.5;
                high[0] = level / 256, high[4] = level % 256;
            } else {
                value = low + (256 * high[0] + high[4]) / 65535.0 * span;
                fwrite(&value, sizeof value, 1, stdout);
            }
        }
    }
    glBindTexture(GL_TEXTURE_2D, textures[texture]);
    if (is_input) glTexSubImage2D(GL_TEXTURE_2D, 0, 0, 0, across, down, GL_RGBA, GL_UNSIGNED_BYTE, texels);
    free(texels);
}

int main(int argc, char **argv) {
    char word[64];
    int version;
    CHECK(argc == 2 && !chdir(argv[1]) && (passes = fopen("passes.txt", "r")));
    READ(1, "stoker-glsl %d", &version);
    CHECK(version == 1);
    open_context();
    while (fscanf(passes, "%63s", word) == 1) {
        if (!strcmp(word, "texture")) make_texture();
        else if (!strcmp(word, "program")) make_program();
        else if (!strcmp(word, "input")) transfer(1);
        else if (!strcmp(word, "use")) glUseProgram(program = programs[read_index()]);
        else if (!strcmp(word, "sampler")) set_sampler();
        else if (!strcmp(word, "uniform")) set_uniform();
        else if (!strcmp(word, "draw")) draw();
        else if (!strcmp(word, "output")) transfer(0);
        else CHECK(!strcmp(word, "#") && fscanf(passes, "%*[^\n]") == 0);
        CHECK(glGetError() == GL_NO_ERROR);
    }
    return 0;
}
