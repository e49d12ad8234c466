"""What only bubblewrap gives."""

import ast
import os
import resource
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from ragen.env.sandbox import Limits, Result, Sandbox, SandboxError, run_python

pytestmark = pytest.mark.large

ROOT = Path(__file__).parents[3]


def value_of(code, limits=None):
    result = run_python(f"import os, sys, time\n{code}", limits=limits or Limits())
    assert result.exit_code == 0, result
    return ast.literal_eval(result.stdout)


@pytest.fixture
def folder():
    """Open to everyone, so that only the sandbox can be what hides it."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o777)
        Path(name, "marker").write_text("secret")
        yield Path(name)


def test_the_users_files_are_out_of_reach(folder):
    hidden = [str(path) for path in (folder / "marker", __file__, pytest.__file__, "/etc/passwd", "/sys", "/usr/src")]
    assert value_of(f"print([path for path in {hidden} if os.path.exists(path)])") == []


def test_pythons_own_folder_shows_no_packages():
    code = "import glob; print(glob.glob(os.path.dirname(os.__file__) + '/site-packages/*'))"
    assert value_of(code) == []


def test_a_readable_folder_can_be_read_but_not_changed(folder):
    result = Sandbox(readable=[folder]).run(["sh", "-c", f"cat {folder}/marker; touch {folder}/new"])
    assert (result.stdout, "Read-only" in result.stderr) == ("secret", True)


def test_a_missing_readable_folder_raises(folder):
    with pytest.raises(SandboxError, match="gone"):
        Sandbox(readable=[folder / "gone"]).run(["true"])


def test_only_the_scratch_folders_can_be_written_and_they_start_empty():
    folders = ["/", "/dev", "/etc", "/usr/lib", "/ragen/warden", sys.base_prefix, "/tmp", "/dev/shm", "."]
    script = 'for folder; do mkdir "$folder/ragen-test" && echo "$folder"; done'
    for _ in range(2):
        assert Sandbox().run(["sh", "-c", script, "sh", *folders]).stdout.split() == ["/tmp", "/dev/shm", "."]


def test_a_local_server_is_out_of_reach():
    with socket.create_server(("127.0.0.1", 0)) as server:
        result = run_python(f"import socket; socket.create_connection({server.getsockname()}, timeout=2)")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert "OSError" in result.stderr
    assert value_of("print(repr(os.readlink('/proc/self/ns/net')))") != str(Path("/proc/self/ns/net").readlink())


def test_no_other_process_descriptor_or_capability_is_in_reach():
    assert value_of("print(sorted(filter(str.isdigit, os.listdir('/proc'))))") == ["1", "2"]
    assert value_of("print(os.listdir('/proc/self/fd'))") == ["0", "1", "2", "3"]  # the last is the listing's
    assert "CapPrm:\t0000000000000000" in Sandbox().run(["cat", "/proc/self/status"]).stdout


@pytest.mark.parametrize(
    "attempt",
    [
        "open('/proc/1/environ')",
        "os.listdir('/proc/1/fd')",
        "import resource; resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0))",
        "os.setpriority(os.PRIO_PROCESS, 1, 19)",
        "os.memfd_create('unmeasured')",
        "os.setuid(0)",
    ],
)
def test_what_would_get_round_the_warden_is_refused(attempt):
    result = run_python(f"import os\ntry: {attempt}\nexcept OSError: print('refused')")
    assert result == Result("refused\n", "", 0)


def test_a_program_cannot_make_namespaces():
    assert "not implemented" in Sandbox().run(["unshare", "--user", "true"]).stderr


def test_a_program_cannot_end_its_warden():
    result = Sandbox().run(["sh", "-c", "kill -INT 1; kill -TERM 1; kill -KILL 1; sleep 0.1; echo done"])
    assert (result.stdout, result.exit_code) == ("done\n", 0)


@pytest.mark.parametrize(
    "start",
    ["os.fork() or (time.sleep(5), os._exit(0))", "threading.Thread(target=time.sleep, args=[5], daemon=True).start()"],
    ids=["processes", "threads"],
)
def test_each_program_gets_exactly_its_own_number_of_processes(start):
    neighbour = Sandbox().start(["sh", "-c", "sleep 20 & sleep 20 & echo; wait"])
    neighbour.stdout.readline()
    code = f"""import threading
for count in range(1, 40):
    try: {start}
    except (OSError, RuntimeError): break
print(count)"""
    assert value_of(code, Limits(processes=10)) == 10
    neighbour.kill()


@pytest.mark.parametrize(
    "code",
    [
        "for name in range(20): open(f'/dev/shm/{name}', 'wb').write(b'x' * 10 * 2**20)",
        "for name in range(100_000): open(str(name), 'w').close()",
        "if os.fork() == 0 and os.fork() == 0: os.setsid(); held = b'x' * 200 * 2**20",
    ],
    ids=["in shared memory", "in empty files", "in another session"],
)
def test_memory_counts_wherever_it_is_held(code):
    result = run_python(f"import os, time\n{code}\ntime.sleep(10)", limits=Limits(seconds=30, memory_mb=32))
    assert result.exceeded == "memory"


def test_common_idioms_work_and_addresses_repeat():
    code = """import multiprocessing
with multiprocessing.Pool(2) as pool: print(pool.map(abs, [-1]), os.fstat(0).st_size, open('/dev/stdin').read())
print(hash(None))"""
    first, second = (run_python(f"import os\n{code}", "in") for _ in range(2))
    assert first.stdout.startswith("[1] 2 in\n")
    assert first == second


def test_a_trainer_may_have_many_files_open():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    held = [os.dup(0) for _ in range(1100)]
    try:
        assert run_python("print(1)").stdout == "1\n"
    finally:
        for descriptor in held:
            os.close(descriptor)


@pytest.mark.skipif(os.getuid() != 0, reason="these tests have already run as an ordinary user")
def test_it_all_holds_for_an_ordinary_user():
    """Runs these tests again as nobody, in a view of the machine where root's private folders are not in the way."""
    needed = [Path(path).resolve() for path in (sys.base_prefix, sys.prefix, ROOT)]
    closed = {above for path in needed for above in path.parents if not above.stat().st_mode & 0o001}
    view = ["bwrap", "--dev-bind", "/", "/"]
    for above in sorted(closed):
        view += ["--tmpfs", above]
    for path in needed:
        view += ["--dir", path.parent, "--ro-bind", path, path]
    user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    tests = [sys.executable, "-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider", __file__]
    result = subprocess.run([*view, *user, *tests], cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
