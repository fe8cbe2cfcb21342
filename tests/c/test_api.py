import runpy
from pathlib import Path


def test_the_cpp_clients_pass(run, build):
    done = run(build / "tests/c/c_api_tests")
    assert (done.returncode, done.stderr) == (0, ""), done.stdout


def test_the_docs_list_the_entries_that_do_nothing():
    tool = runpy.run_path(Path(__file__).resolve().parents[2] / "tools/generate_c_entry_list.py")
    assert tool["PAGE"].read_text() == tool["updated_page"](), "run tools/generate_c_entry_list.py"
