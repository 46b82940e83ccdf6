"""Coverage-guided fuzzing: `python -m tests.fuzz [FOLDER] [libFuzzer's -options]`.

The folder keeps the corpus between runs, and any input that crashes, hangs or takes too much
memory. Give such a file in its place to run that input alone.
"""

import inspect
import logging
import resource
import sys
from pathlib import Path

import atheris

from tests.fuzz.targets import JOBS, TARGETS, TOKENS, cases

LIMITS = ("-max_total_time=1200", "-timeout=20", "-rss_limit_mb=4096", "-max_len=4096")
MOST_KILOBYTES = 256 * 1024  # for one input; the fuzzer itself grows slowly as it runs
OURS = ("stream_lms.engine", "stream_lms.files")


def run(data):
    if len(data) > 2:
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        TARGETS[data[0] % len(TARGETS)](data[1:])
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < MOST_KILOBYTES


def instrument():
    """Follow the coverage of our own Python, but leave alone what numba has yet to compile."""
    for name, module in list(sys.modules.items()):
        if name.startswith(OURS) and "kernels.jit" not in Path(module.__file__).read_text():
            members = [m for m in vars(module).values() if getattr(m, "__module__", "") == name]
            methods = [m for c in members if inspect.isclass(c) for m in vars(c).values()]
            for function in filter(inspect.isfunction, [*members, *methods]):
                if function.__code__.co_filename == module.__file__:
                    atheris.instrument_func(function)


def main():
    logging.disable()
    options = [word for word in sys.argv[1:] if word.startswith("-")]
    place = Path(next((word for word in sys.argv[1:] if word not in options), "build/fuzz"))
    for target, data in cases(2 * len(JOBS)):
        target(data)  # compiles and imports, outside the limits
    if not place.is_file():
        folder, place = place, place / "corpus"
        place.mkdir(parents=True, exist_ok=True)
        for number, (target, data) in enumerate(cases(2 * len(JOBS))):
            (place / f"seed-{number}").write_bytes(bytes([TARGETS.index(target)]) + data)
        escaped = ("".join(f"\\x{byte:02x}" for byte in token.encode()) for token in TOKENS)
        (folder / "tokens").write_text("".join(f'"{token}"\n' for token in escaped))
        options = [f"-dict={folder / 'tokens'}", f"-artifact_prefix={folder}/", *options]
    instrument()
    atheris.Setup([sys.argv[0], str(place), *LIMITS, *options], run)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
