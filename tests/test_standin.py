"""The stand-in agrees with NumPy, exposes the mistakes that a card would punish, and counts calls correctly."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import standin
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.skipif(not standin.is_installed(), reason="the stand-in is not in use")

DATA = np.random.default_rng(0).random((300, 7))
LANES = np.arange(32)


@pytest.fixture
def cupy():
    import cupy

    return cupy


def make_kernel(cupy, body):
    """A kernel named `example`, in which `out` is an int array and `t` is the thread's number."""
    code = f'extern "C" __global__ void example(int* out) {{ int t = threadIdx.x; {body} }}'
    return cupy.RawKernel(code, "example")


def run(cupy, body, threads=32, blocks=1):
    out = cupy.zeros(blocks * threads, dtype="int32")
    make_kernel(cupy, body)((blocks,), (threads,), (out,))
    return out.get()


def run_python(code):
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parent)}
    result = subprocess.run([sys.executable, "-Werror", "-c", code], env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def whole(x):
    return ((x - 0.5) * 1e6).astype("int64")


EXPRESSIONS = {
    "round trip": lambda xp, x: x,
    "elementwise": lambda xp, x: x * 2 + 1,
    "integers": lambda xp, x: (whole(x) // 7 % 1000 << 3) ^ (whole(x) >> 2),
    "halves": lambda xp, x: x.astype("float16") * x.astype("float16"),
    "sum": lambda xp, x: x.sum(axis=0),
    "argmin": lambda xp, x: x.argmin(axis=1),
    "scan": lambda xp, x: xp.cumsum(x.ravel()),
    "mask": lambda xp, x: x[x > 0.5],
    "atomics": lambda xp, x: xp.bincount(x.argmax(axis=1), weights=x[:, 0]),
    "sort": lambda xp, x: xp.sort(x, axis=0),
    "argsort": lambda xp, x: xp.argsort(x[:, 0]),
    "lexsort": lambda xp, x: xp.lexsort(x.T > 0.5),
    "gemm": lambda xp, x: x.T @ x[:, :3],
    "batched gemm": lambda xp, x: x[:, :, None] @ x[:, None, :3],
    "math": lambda xp, x: xp.arcsin(x) ** 1.7 + xp.exp(x) + xp.log(x) + xp.sin(x * 1e9),
    "float32 math": lambda xp, x: xp.sqrt(xp.exp(x.astype("float32"))) / 3,
    "NaN": lambda xp, x: xp.fmin(xp.where(x > 0.5, xp.nan, x), 0.25),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_cupy_agrees_with_numpy(cupy, name):
    expected = EXPRESSIONS[name](np, DATA)
    actual = EXPRESSIONS[name](cupy, cupy.asarray(DATA)).get()
    assert_allclose(actual, expected, rtol=1e-6 if expected.dtype == "float32" else 1e-11, strict=True)


INSTRUCTIONS = {
    "__shfl_xor_sync(~0u, t, 1)": LANES ^ 1,
    "__shfl_up_sync(~0u, t, 2, 8)": np.where(LANES % 8 < 2, LANES, LANES - 2),
    "__shfl_down_sync(~0u, t, 3)": np.where(LANES < 29, LANES + 3, LANES),
    "__shfl_sync(~0u, t, 5, 16)": LANES // 16 * 16 + 5,
    "__ballot_sync(~0u, t < 3)": 7,
    "__match_any_sync(~0u, t / 4)": 15 << LANES // 4 * 4,
    "__reduce_add_sync(~0u, t)": LANES.sum(),
    "__reduce_min_sync(~0u, t - 5)": -5,
    "__reduce_max_sync(~0u, unsigned(t - 5))": -1,
    "__syncthreads_count(t % 2)": 16,
    "__brev(t + 1) >> 26": [int(f"{lane + 1:06b}"[::-1], 2) for lane in LANES],
    "__clz(t)": [32 - int(lane).bit_length() for lane in LANES],
    "__byte_perm(t, 0x100, 0x2250)": LANES + 256,
    "__mulhi(-t, 1 << 30)": -LANES // 4,
    "__float2int_rz(t * 1e10f)": np.where(LANES, 2**31 - 1, 0),
    "__fadd_ru(1, t * 1e-20f) > __fadd_rd(1, t * 1e-20f)": LANES > 0,
}


@pytest.mark.parametrize("expression", INSTRUCTIONS)
def test_instruction(cupy, expression):
    assert_array_equal(run(cupy, f"out[t] = {expression};"), np.asarray(INSTRUCTIONS[expression]).astype("int32"))


def test_lane_masks(cupy):
    body = 'int m; asm("mov.u32 %0, %%lanemask_gt;" : "=r"(m)); out[t] = __popc(m);'
    assert_array_equal(run(cupy, body), 31 - LANES)


def test_lanes_that_have_left_take_no_part(cupy):
    body = "if (t >= 4) return; __syncthreads(); out[t] = __ballot_sync(~0u, 1);"
    assert_array_equal(run(cupy, body), np.where(LANES < 4, 15, 0))


def test_tensor_cores_multiply(cupy):
    code = r"""extern "C" __global__ void product(const uint4* rows, float* out) {
      __shared__ uint4 tile[48];  // 16 rows of A and 8 columns of B, each in two pieces
      int t = threadIdx.x;
      for (int i = t; i < 48; i += 32) tile[i] = rows[i];
      __syncwarp();
      unsigned a[4], b[2];
      unsigned a_row = __cvta_generic_to_shared(tile + t % 16 * 2 + t / 16);
      unsigned b_row = __cvta_generic_to_shared(tile + 32 + t % 8 * 2 + t / 8 % 2);
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                   : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3]) : "r"(a_row) : "memory");
      asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0,%1}, [%2];"
                   : "=r"(b[0]), "=r"(b[1]) : "r"(b_row) : "memory");
      float c[4] = {1, 1, 1, 1};
      asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
          : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
          : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
      for (int i = 0; i < 4; i++) out[i / 2 * 64 + t * 2 + i % 2] = c[i];
    }"""
    rows = np.random.default_rng(0).integers(-9, 10, (24, 16))
    out = cupy.empty((16, 8), dtype="float32")
    cupy.RawKernel(code, "product")((1,), (32,), (cupy.asarray(rows.astype("float16")), out))
    assert_array_equal(out.get(), rows[:16] @ rows[16:].T + 1)


@pytest.mark.parametrize(("wait", "expected"), [("cp.async.wait_all;", LANES), ("cp.async.wait_group 0;", -1)])
def test_an_asynchronous_copy_arrives_only_once_committed_and_waited_for(cupy, wait, expected):
    body = f"""__shared__ int tile[32];
        out[t] = t;
        unsigned target = __cvta_generic_to_shared(tile + t);
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"(target), "l"(out + t) : "memory");
        asm volatile("{wait}" ::: "memory");
        out[t] = tile[t];"""
    assert_array_equal(run(cupy, body), expected)


def test_large_shared_memory_must_be_asked_for(cupy):
    kernel = make_kernel(cupy, "extern __shared__ int s[]; s[58000 + t] = t; __syncthreads(); out[t] = s[58031 - t];")
    out = cupy.zeros(32, dtype="int32")
    with pytest.raises(standin.Fault, match=r"shared memory.*example"):
        kernel((1,), (32,), (out,), shared_mem=227 << 10)
    with pytest.raises(standin.Fault, match="more than the card has"):
        kernel.max_dynamic_shared_size_bytes = 228 << 10
    kernel.max_dynamic_shared_size_bytes = 227 << 10
    kernel((1,), (32,), (out,), shared_mem=227 << 10)
    assert_array_equal(out.get(), 31 - LANES)


@pytest.mark.parametrize("writer", [0, 63])
@pytest.mark.parametrize("start", ["", "__syncthreads();"])
@pytest.mark.parametrize("barrier", ["", "__syncthreads();"])
def test_a_missing_barrier_gives_a_wrong_answer(cupy, writer, start, barrier):
    body = f"volatile __shared__ int s; {start} if (t == {writer}) s = 5; {barrier} out[blockIdx.x * 64 + t] = s;"
    assert set(run(cupy, body, threads=64, blocks=2)) == ({5} if barrier else {5, -1})


def test_fresh_memory_is_poisoned(cupy):
    with cupy.cuda.using_allocator(None):
        assert np.isnan(cupy.empty(100).get()).all()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("if (t < 16) __syncthreads(); else __syncwarp();", "deadlock"),
        ("*(int4*)(out + 1) = make_int4(t, t, t, t);", "misaligned address"),
        ("out[t] = __shfl_sync(1, t, 0);", "not in its own mask"),
        ("__trap();", "trap"),
    ],
)
def test_a_fault_names_its_cause_and_kernel(cupy, body, cause):
    with pytest.raises(standin.Fault, match=rf"{cause}.*\(kernel example\)"):
        run(cupy, body)
    assert_array_equal(run(cupy, "out[t] = __syncthreads_count(1);"), 32)


def test_cards_cannot_read_each_other(cupy):
    with cupy.cuda.Device(1):
        out = cupy.zeros(32, dtype="int32")
    kernel = make_kernel(cupy, "out[t] = t;")
    with pytest.raises(standin.Fault, match=r"pointer of card 1 was used on card 0 \(kernel example\)"):
        kernel((1,), (32,), (out,))
    with out.device:
        kernel((1,), (32,), (out,))
    assert_array_equal(out.get(), LANES)


def test_the_cards_are_as_described(cupy):
    properties = cupy.cuda.runtime.getDeviceProperties(0)
    assert cupy.cuda.Device().compute_capability == "90"
    assert cupy.cuda.Device().attributes["MultiProcessorCount"] == properties["multiProcessorCount"] == 132
    assert cupy.cuda.Device().mem_info[1] == properties["totalGlobalMem"] == 2 << 30
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(3 << 30, dtype="uint8")
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="invalid device"):
        cupy.cuda.Device(9).use()


@pytest.mark.parametrize(
    ("ptx", "missing"),
    [
        ("nanosleep.u32 %0;", "instruction 'nanosleep.u32'"),
        ("prmt.b32.f4e %0, %0, %0, %0;", "instruction 'prmt.b32.f4e'"),
        ("mov.u32 %0, %%smid;", "operand '%smid'"),
    ],
)
def test_unknown_ptx_is_named(cupy, ptx, missing):
    with pytest.raises(standin.Unsupported, match=rf"no PTX {missing} \(kernel example\)"):
        run(cupy, f'asm volatile("{ptx}" : "+r"(t)); out[0] = t;')


def test_an_unknown_call_is_named(cupy):
    with pytest.raises(standin.Unsupported, match="no CUDA call 'cudaMallocManaged'"):
        cupy.cuda.runtime.mallocManaged(8)
    with pytest.raises(standin.Unsupported, match="no CUDA call 'cublasGetVersion"):
        cupy.cuda.cublas.getVersion(cupy.cuda.device.get_cublas_handle())


def test_each_read_is_one_wait(cupy):
    x = cupy.ones(5)
    with standin.record() as both:
        float(x[0])
        with standin.record() as second:
            x.get()
    x.get()
    assert both == standin.Calls(copies=[("DH", 8), ("DH", 40)], waits=2)
    assert second == standin.Calls(copies=[("DH", 40)], waits=1)


def test_device_calls_are_recorded(cupy):
    x = cupy.ones((4, 4))
    with standin.record() as calls:
        out = cupy.zeros(64, dtype="int32")
        make_kernel(cupy, "out[t] = 12345;")((3, 2), (64,), (out,))
        out.sort()
        x @ x
        x.data.copy_from_device(out.data, 8)
        with cupy.cuda.Device(1):
            cupy.empty_like(x).data.copy_from_device(x.data, x.nbytes)
    assert [launch[:3] for launch in calls.launches] == [("example", 6, 64)]
    assert calls.copies == [("DD", 8), ("DD", 128)]
    assert (calls.memsets, calls.sorts, calls.gemms, calls.modules, calls.waits) == (1, 1, 1, 1, 0)
    assert calls.device_calls == 6


def test_uploads_and_pinned_memory_are_recorded(cupy):
    with standin.record() as calls:
        cupy.cuda.pinned_memory.PinnedMemory(1000)
        cupy.empty(3).set(np.ones(3))
    assert calls.pinned == [1000]
    assert calls.copies == [("HD", 24)]


def test_threads_share_the_cards_and_the_recording(cupy):
    def total(number):
        with cupy.cuda.Device(number % 2):
            return float((cupy.asarray(DATA) * float(number)).sum())

    with standin.record() as calls, ThreadPoolExecutor(4) as pool:
        totals = list(pool.map(total, range(40)))
    assert_allclose(totals, DATA.sum() * np.arange(40))
    assert calls.waits == 40


def test_importing_changes_nothing():
    run_python("import standin, sys; assert not standin.is_installed() and 'cupy' not in sys.modules")


def test_a_process_keeps_its_environment_and_exits_cleanly():
    run_python(
        "import os, standin\n"
        "before = dict(os.environ)\n"
        "standin.install(cards=3)\n"
        "standin.install()\n"
        "import cupy\n"
        "assert cupy.cuda.runtime.getDeviceCount() == 3 and os.environ == before\n"
        "x = cupy.asarray([[1.0, 2.0]])\n"
        "held = [x.T @ x + 1, cupy.cuda.Stream(), cupy.cuda.Event()]\n"
        "held.append(held)\n"
    )


def test_the_reason_for_being_unavailable_is_plain(monkeypatch):
    assert standin.why_unavailable() is None
    monkeypatch.setenv("PATH", "")
    assert standin.why_unavailable() == "the stand-in needs gcc"


@pytest.mark.parametrize(
    ("body", "report"),
    [("out[t + 1] = 1;", "heap-buffer-overflow"), ("__shared__ volatile int s[32]; s[t + 8] = 1;", "use-after-poison")],
)
def test_the_sanitizer_sees_accesses_out_of_bounds(body, report):
    libraries = [
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so.6")
    ]
    settings = {"STANDIN_SANITIZE": "1", "LD_PRELOAD": " ".join(libraries), "PYTHONPATH": str(Path(__file__).parent)}
    settings["ASAN_OPTIONS"] = "detect_leaks=0"
    code = f"import standin; standin.install(); import cupy, test_standin; test_standin.run(cupy, {body!r})"
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | settings, capture_output=True, text=True)
    assert report in done.stderr, done.stderr


def test_a_launchs_bytes_and_arithmetic_are_counted():
    import cupy

    code = """extern "C" __global__ void work(const float* x, double* y, int rounds) {
        float value = x[threadIdx.x] + x[255 - threadIdx.x];
        _Pragma("unroll 1") for (int i = 0; i < rounds; i++) value = fmaf(value, value, 1);
        y[threadIdx.x] *= value;
    }"""
    arrays = cupy.zeros(256, "f4"), cupy.zeros(256)
    with standin.record() as calls:
        cupy.RawKernel(code, "work")((1,), (256,), (*arrays, np.int32(10)))
    assert calls.launches[0].work == standin.Work(n_bytes=256 * 12, float32=256 * 11, float64=256 * 2)
