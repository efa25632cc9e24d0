"""Checks each ONNX file in a folder, and compares ONNX Runtime's outputs with those stored beside it.

The inputs in a `.refused` file beside it must instead fail one of the graph's own checks.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from safetensors.numpy import load_file

TOLERANCE = 1e-4
LEVELS = onnxruntime.GraphOptimizationLevel
# Runs whose result ONNX leaves undefined, by model and run. The model's other run is checked.
UNDEFINED = {
    ("losses.mse-empty", "0"): "the mean of nothing",
    ("operations.mean-empty", "0"): "the mean of nothing",
    ("maths.reduce(prod,012)-bytes", "1"): "a product of integers that overflows",
    ("maths.reduce(prod,02)-bytes", "1"): "a product of integers that overflows",
}
# ONNX Runtime has no `f64` kernel for these, so a model that needs one is only checked against the standard.
NOT_IN_F64 = {"Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Erf", "Sinh", "Tan"}


def feed(array: np.ndarray) -> object:
    """NumPy has no bfloat16 of its own, so the runtime must be told."""
    if array.dtype.name != "bfloat16":
        return array
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), onnx.TensorProto.BFLOAT16)


def difference(theirs: np.ndarray, ours: np.ndarray) -> float:
    """The largest difference, which is relative for a value above 1. Infinities and NaNs must be the same."""
    assert (theirs.shape, theirs.dtype) == (ours.shape, ours.dtype), f"{theirs.shape} {theirs.dtype}, not {ours.shape}"
    theirs, ours = theirs.astype(np.float64), ours.astype(np.float64)
    finite = np.isfinite(ours)
    assert np.array_equal(theirs[~finite], ours[~finite], equal_nan=True), "an infinity or a NaN differs"
    return float(np.max(np.abs(theirs[finite] - ours[finite]) / np.maximum(1, np.abs(ours[finite])), initial=0))


def open_session(path: Path, level: onnxruntime.GraphOptimizationLevel) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level, options.graph_optimization_level = 1, 4, level
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def runs_in(stored: dict[str, np.ndarray]) -> list[str]:
    return sorted({key.split("/")[0] for key in stored})


def inputs_of(session: onnxruntime.InferenceSession, stored: dict[str, np.ndarray], run: str) -> dict[str, object]:
    return {it.name: feed(stored[f"{run}/input/{index}"]) for index, it in enumerate(session.get_inputs())}


def check_refusals(path: Path) -> None:
    """Whether or not the graph is optimised, the node that fails must be a check."""
    stored = load_file(path.with_suffix(".refused"))
    for level in (LEVELS.ORT_DISABLE_ALL, LEVELS.ORT_ENABLE_ALL):
        session = open_session(path, level)
        for run in runs_in(stored):
            try:
                outcome = f"gave {session.run(None, inputs_of(session, stored, run))}"
            except Exception as error:  # noqa: BLE001 - the errors of the runtime share no other base
                outcome = str(error)
            assert "assumes(" in outcome, f"no check refused input {run} at {level}: {outcome}"


def lacks_a_kernel(path: Path) -> bool:
    graph = onnx.load(path, load_external_data=False).graph
    gives_f64 = any(it.type.tensor_type.elem_type == onnx.TensorProto.DOUBLE for it in graph.output)
    return gives_f64 and any(node.op_type in NOT_IN_F64 for node in graph.node)


def check(path: Path) -> list[float]:
    """The difference in each run."""
    if path.with_suffix(".refused").exists():
        check_refusals(path)
    session = open_session(path, LEVELS.ORT_ENABLE_ALL)
    stored = load_file(path.with_suffix(".safetensors"))
    differences = []
    for run in runs_in(stored):
        if (path.stem, run) in UNDEFINED:
            print(f"Skipped run {run} of {path.stem}: {UNDEFINED[path.stem, run]}.")
            continue
        outputs = session.run(None, inputs_of(session, stored, run))
        assert len(outputs) == sum(key.startswith(f"{run}/output/") for key in stored)
        found = [difference(output, stored[f"{run}/output/{index}"]) for index, output in enumerate(outputs)]
        assert max(found) <= TOLERANCE, f"the outputs of run {run} differ by {found}"
        differences.append(max(found))
    assert differences, "it has no stored run"
    return differences


def main(folder: Path) -> int:
    paths, results, unrun = sorted(folder.glob("*.onnx")), {}, 0
    for path in paths:
        try:
            onnx.checker.check_model(path, full_check=True)
            if lacks_a_kernel(path):
                unrun += 1
            else:
                results[path.stem] = check(path)
        except Exception as error:  # noqa: BLE001 - the errors of the runtime share no other base
            print(f"FAILED {path.stem}: {error}")
    for name in [name for name in results if name.startswith("pretrained")]:
        print(f"{name} differs by {max(results[name]):.1e}")
    several = sum(len(runs) > 1 for runs in results.values())
    worst = max((max(runs) for runs in results.values()), default=0)
    print(f"{len(results)} of {len(paths)} models agree, {several} of them at several sizes, within {worst:.1e}.")
    refusing = sum((folder / f"{name}.refused").exists() for name in results)
    print(f"{refusing} of them also fail on the inputs that they must refuse.")
    print(f"{unrun} more are valid, but the runtime lacks a kernel in f64.")
    return 0 if paths and len(results) + unrun == len(paths) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
