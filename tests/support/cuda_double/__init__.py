"""A test double for NVIDIA's libraries, so that ORT's real CUDA provider runs with no GPU.

Device memory is host memory. Copies are real, and are recorded and replayed by stream capture.
Kernels do nothing, so only an Identity model gives right answers. It is never a back end.
"""

import re
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
SOURCES = {"libcuda.": "driver.c", "libcudart.": "runtime.c", "libcublas.": "cublas.c"}


def _tool(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def build_double(environment, folder):
    """One library for each that the provider needs. What its source does not define succeeds and does nothing."""
    (provider,) = environment.glob("lib/*/site-packages/onnxruntime/capi/libonnxruntime_providers_cuda.so")
    needed = re.findall(r"NEEDED.*\[(libcu.*)\]", _tool("readelf", "--dynamic", provider))
    imports = re.findall(r" U (\w+)(?:@(\S+))?", _tool("nm", "--dynamic", "--undefined-only", provider))
    # cuDNN is looked up at run time, so the import table does not list it.
    imports += [(f"cudnn{name}", "libcudnn.so.9") for name in ("Create", "Destroy", "SetStream")]
    for library in {*needed, "libcudnn.so.9"}:
        is_driver = library == "libcuda.so.1"
        names = [name for name, home in imports if home == library or (is_driver and re.match("cu[A-Z]", name))]
        idle, versions = folder / f"{library}.c", folder / f"{library}.map"
        idle.write_text("".join(f"__attribute__((weak)) long {name}(void) {{ return 0; }}\n" for name in names))
        versions.write_text(f"{library} {{ global: *; }};")
        real = [HERE / source for start, source in SOURCES.items() if library.startswith(start)]
        linking = f"-Wl,-soname={library},--version-script={versions}"
        _tool("cc", "-shared", "-fPIC", "-o", folder / library, linking, idle, *real)
    return {"LD_LIBRARY_PATH": str(folder), "PYTHONPATH": str(HERE / "python")}
