import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker import ConfigError, DeviceError
from stoker.textures import Binder, Size, Storage
from stoker.textures.rendering import glsl
from tests.textures import reference
from tests.textures.support import COPY, layouts, noise, on_gpu, rearranged, stored, tensors

PICK = """
uniform int quad;
uniform vec2 shift;
void main() { gl_FragColor = x(quad, position() + shift); }
"""


@settings(max_examples=20)
@given(tensors(largest_side=9, most_quads=8), layouts, layouts, st.data())
def test_a_shader_reads_any_view_and_writes_any_layout(gl, tensor, options, out_options, data):
    view, expected = rearranged(data.draw, stored(gl, tensor, **options).view(), tensor)
    out = Storage(gl, view.size, **out_options)
    with Binder(gl) as binder:
        for quad in range(view.size.depth // 4):
            target = out.view().channels(4 * quad, 4 * quad + 4)
            binder.run(PICK, target, {"x": view}, {"quad": quad, "shift": (0, 0)})
    np.testing.assert_array_equal(on_gpu(out), reference.texture_stack(expected, **out_options))


@pytest.mark.parametrize("shift", [(-2, 0), (2, 0), (0, -2), (1, 2)])
def test_reads_outside_a_view_are_zero_without_any_gutter(gl, shift):
    tensor, out = noise(4, 5, 16), Storage(gl, Size(5, 4, 4))
    view = stored(gl, tensor, pad=0, units=1).view()
    padded = np.pad(tensor, [(2, 2), (2, 2), (0, 0)])[2 + shift[1] :, 2 + shift[0] :][:4, :5]
    for quad in range(4):
        Binder(gl).run(PICK, out, {"x": view}, {"quad": quad, "shift": shift})
        np.testing.assert_array_equal(out.read(), padded[..., 4 * quad : 4 * quad + 4])


def test_inputs_take_consecutive_units_up_to_the_limit(gl):
    shader = "void main() { gl_FragColor = max(a_5(position()), b_1(position())); }"
    a, b, out = noise(3, 3, 24), noise(3, 3, 8), Storage(gl, Size(3, 3, 4))
    inputs = {"a": stored(gl, a), "b": stored(gl, b)}
    Binder(gl, units=8).run(shader, out, inputs)
    np.testing.assert_array_equal(out.read(), np.maximum(a[..., 20:], b[..., 4:]))
    with pytest.raises(ConfigError, match="take 8 texture units, but the limit is 7"):
        Binder(gl, units=7).run(shader, out, inputs)


def test_only_unchanged_bindings_are_skipped(gl, calls):
    tensor, out = noise(3, 3, 8), Storage(gl, Size(3, 3, 4))
    view = stored(gl, tensor).view()
    textures, targets = calls("Texture", "use"), calls("Framebuffer", "use")
    with Binder(gl) as binder:
        for start in (0, 0, 4):
            binder.run(COPY, out, {"x": view.channels(start, start + 4)})
            np.testing.assert_array_equal(out.read(), tensor[..., start : start + 4])
    assert textures == [view.texture(0), view.texture(4)]
    assert len(targets) == 1


def test_what_the_caller_binds_between_runs_does_no_harm(gl):
    x, out, binder = stored(gl, noise(3, 3, 4)), Storage(gl, Size(3, 3, 4)), Binder(gl)
    binder.run(COPY, out, {"x": x})
    other = gl.context.texture((3, 3), 4, noise(3, 3, 4, seed=2))
    other.use(0)
    gl.context.framebuffer(other).use()
    x.write(noise(3, 3, 4, seed=1))
    binder.run(COPY, out, {"x": x})
    np.testing.assert_array_equal(out.read(), noise(3, 3, 4, seed=1))


def test_the_unit_that_the_binding_uploads_through_is_bound_again(gl):
    tensor, out = noise(2, 2, 4 * gl.units), Storage(gl, Size(2, 2, 4))
    x, shader = stored(gl, tensor), "void main() { gl_FragColor = x(x_quads - 1, position()); }"
    with Binder(gl) as binder:
        for _ in range(2):
            binder.run(shader, out, {"x": x})
            np.testing.assert_array_equal(out.read(), tensor[..., -4:])


def test_textures_made_in_place_of_freed_ones_are_bound_again(gl):
    x, out = Storage(gl, Size(3, 3, 4)), Storage(gl, Size(3, 3, 4))
    with Binder(gl) as binder:
        for seed in range(3):
            x.write(noise(3, 3, 4, seed=seed))
            binder.run(COPY, out, {"x": x})
            np.testing.assert_array_equal(out.read(), noise(3, 3, 4, seed=seed))
            x.free()
            out.free()


def test_the_callers_textures_serve_as_input_and_target_and_its_state_survives(own_context):
    import moderngl

    context, image = own_context, noise(4, 6, 4)
    source, target = context.texture((6, 4), 4, image), context.texture((6, 4), 4)
    screen = context.simple_framebuffer((2, 2))
    screen.use()
    context.enable(moderngl.BLEND | moderngl.CULL_FACE)
    context.front_face = "cw"
    middle, binder = Storage(context, Size(6, 4, 4)), Binder(context)
    binder.run(COPY, middle, {"x": source})
    binder.run(COPY, target, {"x": middle})
    assert target.read() == image.tobytes()
    assert (context.fbo, source.filter) == (screen, (moderngl.LINEAR, moderngl.LINEAR))

    # The caller's next triangle lands on its own framebuffer, and is blended.
    program = context.program(
        "#version 100\nattribute vec2 at; void main() { gl_Position = vec4(at, 0.0, 1.0); }",
        "#version 100\nvoid main() { gl_FragColor = vec4(1.0, 1.0, 1.0, 0.2); }",
    )
    screen.clear()
    triangle = context.buffer(np.array([-1, -1, -1, 3, 3, -1], np.float32))
    context.vertex_array(program, triangle, "at").render()
    assert set(screen.read()) == {51}
    assert context.error == "GL_NO_ERROR"


def test_the_callers_wireframe_and_samplers_do_not_reach_a_pass(own_context):
    import moderngl

    tensor, out = noise(6, 6, 4), Storage(own_context, Size(6, 6, 4))
    own_context.wireframe = True
    own_context.sampler(filter=(moderngl.LINEAR_MIPMAP_LINEAR, moderngl.LINEAR)).use(0)
    Binder(own_context).run(COPY, out, {"x": stored(own_context, tensor)})
    np.testing.assert_array_equal(out.read(), tensor)
    assert own_context.wireframe


def test_a_shader_as_windows_saves_it_runs(gl):
    tensor, out = noise(2, 2, 4), Storage(gl, Size(2, 2, 4))
    Binder(gl).run(f"\ufeff#version 100\r\n{COPY}\r\n", out, {"x": stored(gl, tensor)})
    np.testing.assert_array_equal(out.read(), tensor)


def test_uniforms_of_every_kind_arrive(gl):
    shader = """#version 100
    #extension GL_OES_standard_derivatives : enable
    uniform float gains[4];
    uniform mat2 matrix;
    uniform bool flag;
    uniform ivec2 pair;
    uniform float unused;
    void main() { gl_FragColor = vec4(gains[1], matrix[1][0], flag, float(pair.y) / 255.0); }
    """
    values = {"gains": [0, 0.2, 0, 0], "matrix": [[0, 0], [0.4, 0]], "flag": True, "pair": (0, 7)}
    out = Storage(gl, Size(1, 1, 4))
    Binder(gl).run(shader, out, uniforms={**values, "unused": 1})
    assert out.read().ravel().tolist() == [51, 102, 255, 7]


@pytest.mark.parametrize(
    ("uniforms", "message"),
    [
        ({"quad": 0}, "no value was given for the uniform shift"),
        ({"quad": 0, "shift": (0, 0), "shfit": 1}, "no uniform 'shfit'"),
        ({"quad": 0, "shift": 1}, "shift takes 2 numbers, not 1"),
        ({"quad": 0, "shift": (1, 2, 3, 4)}, "shift takes 2 numbers, not 4"),
        ({"quad": "first", "shift": (0, 0)}, "quad takes numbers"),
        ({"quad": 0, "shift": (0, None)}, "shift takes numbers"),
        ({"quad": 0, "shift": (0, (1, 2))}, "shift takes numbers"),
        ({"quad": 0.5, "shift": (0, 0)}, "quad takes whole numbers"),
        ({"quad": 2**32, "shift": (0, 0)}, "quad takes whole numbers"),
        ([0, (0, 0)], "uniforms must be a dict"),
    ],
)
def test_wrong_uniforms_are_named_and_leave_the_target_alone(gl, uniforms, message):
    out = Storage(gl, Size(2, 2, 4))
    with pytest.raises(ConfigError, match=message):
        Binder(gl).run(PICK, out, {"x": stored(gl, noise(2, 2, 4))}, uniforms)
    assert not out.device_is_current


@pytest.mark.parametrize("first_line", ["", "#version 100"])
def test_a_failed_compile_shows_the_log_with_the_users_line(gl, first_line):
    shader = f"{first_line}\nvoid main() {{\n    gl_FragColor = x(0, nowhere);\n}}\n"
    with pytest.raises(DeviceError) as caught:
        Binder(gl).run(shader, Storage(gl, Size(2, 2, 4)), {"x": stored(gl, noise(2, 2, 4))})
    assert "nowhere' undeclared\n    line 3: gl_FragColor = x(0, nowhere);" in str(caught.value)
    assert "0:3(" in str(caught.value)


@pytest.mark.parametrize("log", ["0({}) : error C1008", "ERROR: 0:{}: 'b' : undeclared"])
def test_other_vendors_logs_are_understood(log):
    report = glsl.explain(log.format(4), "supplied\nsupplied\na\nb", "a\nb")
    assert report == f"{log.format(2)}\n    line 2: b"


def test_the_source_is_what_is_compiled_and_it_is_compiled_once(gl, compiled):
    shader, inputs = f"{COPY} // once", {"x": stored(gl, noise(2, 2, 8))}
    before = len(compiled)
    for _ in range(2):
        Binder(gl).run(shader, Storage(gl, Size(2, 2, 4)), inputs)
    assert compiled[before:] == [Binder(gl).source(shader, inputs)]


def test_the_validator_refuses_what_small_gpus_cannot_run(gl, validate):
    shader = "void main() { float a = 0.0; while (a < position().x) a++; gl_FragColor = vec4(a); }"
    with pytest.raises(AssertionError, match="while"):
        validate(Binder(gl).source(shader), "frag")


def test_a_pass_never_samples_the_texture_that_it_writes(gl):
    view = stored(gl, noise(2, 2, 12), units=2).view()
    first, second, third = (view.channels(start, start + 4) for start in (0, 4, 8))
    for target, source in [(second, first), (second, view.texture(0)), (view.texture(0), first)]:
        with pytest.raises(ConfigError, match="shares a texture with x"):
            Binder(gl).run(COPY, target, {"x": source})
    Binder(gl).run(COPY, third, {"x": first})
    np.testing.assert_array_equal(third.read(), first.read())


def test_wrong_arguments_are_named(gl, own_context):
    x, out = stored(gl, noise(2, 2, 8)), Storage(gl, Size(2, 2, 4))
    foreign = stored(own_context, noise(2, 2, 4))
    for arguments, message in [
        ((COPY, x, {"x": out}), "target has 8"),
        ((COPY, out, {"x": noise(2, 2, 4)}), "not ndarray"),
        ((COPY, out, [x]), "dict"),
        ((COPY, out, {"x; float y": x}), "identifier"),
        ((COPY, out, {"x": foreign}), "is on your GL context"),
        ((COPY, out, {"x": foreign.view().texture()}), "a live texture of gl"),
        ((f"#version 330\n{COPY}", out, {"x": x}), "not #version 330"),
    ]:
        with pytest.raises(ConfigError, match=message):
            Binder(gl).run(*arguments)
