import subprocess
import sys


def test_editing_a_callee_in_another_file_is_not_hidden_by_the_cache(tmp_path):
    (tmp_path / "caller.py").write_text(
        "from stream_lms.kernels.jit import entry\nfrom callee import answer\n"
        "@entry\ndef ask():\n    return answer()\n"
        "print(ask(), sum(ask.stats.cache_hits.values()))"
    )

    def run(answer):
        (tmp_path / "callee.py").write_text(
            "from stream_lms.kernels.jit import kernel\n"
            f"@kernel\ndef answer():\n    return {answer}"
        )
        command = [sys.executable, "-B", str(tmp_path / "caller.py")]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()

    assert [run(1), run(1), run(2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
