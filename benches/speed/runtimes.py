"""An inference runtime, named by the argument, on a model that `compiled.rs` exported. It answers two requests:

- `load FOLDER` reads the model and its inputs from there, and writes the output beside them;
- `time SECONDS` runs it for that long, and gets the median in milliseconds.

Install OpenVINO with `pip install --no-deps openvino`, which leaves out the package that reports its use.
"""

import importlib.util
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

Step = Callable[[], np.ndarray]
THREADS = int(os.environ["OMP_NUM_THREADS"])


def on_onnxruntime(model: Path, inputs: list[np.ndarray]) -> Step:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = THREADS, 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    named = {port.name: value for port, value in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, named)[0]


def on_openvino(model: Path, inputs: list[np.ndarray]) -> Step:
    if importlib.util.find_spec("openvino_telemetry"):
        sys.exit("OpenVINO would report its use; first run `pip uninstall openvino-telemetry`")
    import openvino

    options = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS}
    request = openvino.Core().compile_model(model, "CPU", options).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


def load(folder: Path) -> Step:
    inputs = [value for _, value in sorted(load_file(folder / "inputs.safetensors").items())]
    step = {"onnxruntime": on_onnxruntime, "openvino": on_openvino}[sys.argv[1]](folder / "model.onnx", inputs)
    step()
    save_file({"output": step()}, folder / "output.safetensors")
    return step


def median_ms(step: Step, seconds: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        before = time.perf_counter()
        step()
        times.append(time.perf_counter() - before)
    return statistics.median(times) * 1e3


def main() -> None:
    step: Step = lambda: np.zeros(0)
    for line in sys.stdin:
        match line.rstrip("\n").split(" ", 1):
            case ["load", folder]:
                step = load(Path(folder))
                print("ready", flush=True)
            case ["time", seconds]:
                print(median_ms(step, float(seconds)), flush=True)


if __name__ == "__main__":
    main()
