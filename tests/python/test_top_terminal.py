"""memx-top in a real terminal."""

import os
import re
import signal
from pathlib import Path

import pytest
from watching import MIB, NASTY_NAME, Subject, Tmux, eventually, write_capsule

COLOR = re.compile(r"\x1b\[(\d+;)*[34][0-8]")


@pytest.fixture(scope="module")
def subjects(tmp_path_factory):
    """A large process that is at rest, and a small one."""
    with Subject() as large, Subject() as small:
        large.load(write_capsule(tmp_path_factory.mktemp("top"), 64 * MIB), "32MiB")
        large.do(f"""
context = runtime.create_context({NASTY_NAME!r})
context.set_quota(32 * MIB)
allocate(context, 8 * MIB, 0)
others = [runtime.create_context(f'other {{i}}') for i in range(20)]
[tensor.view(np.uint8).max() for tensor in model.values()]
""")
        small.do("memx.set_budget('100MiB'); allocate(runtime.create_context('little'), MIB, 0)")

        # Keys act on the order of the rows, which is by the figures that have been published.
        def published():
            assert [len(subject.seen()["areas"]) for subject in (large, small)] == [22, 1]
            assert [subject.seen()["managed_bytes"] for subject in (large, small)] == [
                72 * MIB,
                MIB,
            ]

        eventually(published)
        yield large, small


@pytest.fixture
def tmux(tmp_path):
    with Tmux(tmp_path) as started:
        yield started


def start(tmux, subjects, prefix=""):
    """Returns memx-top's pid, once it shows the processes."""
    pids = ",".join(str(subject.pid) for subject in subjects)
    tmux.enter(f"stty -g >before; {prefix} memx-top -i 0.2 -p {pids}")
    tmux.shows(f"process 1 of {len(subjects)}")
    shell = tmux.state("#{pane_pid}")
    return int(Path(f"/proc/{shell}/stat").read_text().rsplit(")")[-1].split()[5])


def table_of(tmux):
    """The pids from top to bottom, and the selected one."""
    rows = re.findall(r"^(.) *(\d+) python", tmux.screen(), re.MULTILINE)
    return [int(pid) for _, pid in rows], [int(pid) for mark, pid in rows if mark != " "]


def expect_table(tmux, order, selected):
    def look():
        assert table_of(tmux) == ([subject.pid for subject in order], [selected.pid])

    eventually(look)


def expect_restored(tmux, code):
    def look():
        assert tmux.state("#{alternate_on} #{cursor_flag} #{keypad_cursor_flag}") == "0 1 0"

    eventually(look)
    tmux.enter("echo code=$? modes=$(stty -g | cmp -s - before && echo same).")
    assert "process 1 of" not in tmux.shows(f"code={code} modes=same.")


def test_the_screen_at_80x24_shows_the_figures_of_the_c_api(tmux, subjects):
    large, _ = subjects
    start(tmux, subjects)

    def look():
        screen, counters = tmux.screen(), large.ask("counters()")
        used, resident = (round(counters[name] / MIB) for name in ("used_bytes", "resident_bytes"))
        assert re.search(rf"^Budget +32 MiB  [━─]+  {used} MiB used", screen, re.MULTILINE), screen
        assert re.search(r"^Logical +72 MiB  █+[▒░]+·+  compression 1\.\d\dx", screen, re.MULTILINE)
        assert f"█ resident {resident} MiB" in screen
        assert f"{counters['fault_backend']}, {counters['io_engine']}" in screen
        assert re.search(r"^Faults +0/s +▁+$", screen, re.MULTILINE)
        assert re.search(r"^model +model\.memx +64 MiB  [█▒░]+$", screen, re.MULTILINE)
        return screen.splitlines()

    lines = eventually(look)
    assert [line.split()[0] for line in lines[:3]] == ["memx-top", "Memory", "PSI"]
    assert lines[23].startswith("q quit")


def test_a_stall_appears_live_and_so_does_a_process_ending(tmux, tmp_path):
    with Subject() as subject:
        subject.load(write_capsule(tmp_path, 48 * MIB), "16MiB")
        start(tmux, [subject])
        tmux.shows("no faults")
        subject.do("reader = keep_reading(model.values())")
        tmux.shows("would end that", "median", "p99")
        subject.do("stop(reader)")
        assert re.search("^Faults .*▁.*▇.*▁", tmux.shows("no faults"), re.MULTILINE)
        tmux.press("Enter")
        tmux.shows("Esc back")
    tmux.shows("is no longer publishing")
    tmux.press("Escape")
    tmux.shows("No process that you may inspect")


def test_keys_select_sort_and_explain(tmux, subjects):
    large, small = subjects
    start(tmux, subjects)
    expect_table(tmux, [large, small], large)
    tmux.press("Down")
    expect_table(tmux, [large, small], small)
    tmux.shows(f"── {small.pid} python", "little")
    tmux.press("r")
    expect_table(tmux, [small, large], small)
    tmux.press("Left")
    tmux.shows("▾BUDGET")
    expect_table(tmux, [small, large], small)
    tmux.press("s", "Home")
    expect_table(tmux, [large, small], large)

    tmux.press("Enter")
    assert "other 19" not in tmux.shows("25% of a quota of 32 MiB", "more lines")
    tmux.press("End")
    tmux.shows("other 19")
    tmux.press("?")
    tmux.shows("Keys", "untouched")
    tmux.press("Escape")
    tmux.shows("process 1 of 2")
    tmux.press("q")
    expect_restored(tmux, 0)


def test_the_first_row_stays_selected_when_the_order_changes_and_no_key_is_pressed(tmux):
    with Subject() as early, Subject() as late:
        early.do("allocate(runtime.create_context('early'), 2 * MIB, 0)")
        late.do("context = runtime.create_context('late'); allocate(context, MIB, 0)")
        start(tmux, [early, late])
        expect_table(tmux, [early, late], early)
        late.do("allocate(context, 8 * MIB, 0)")
        expect_table(tmux, [late, early], late)


def test_names_do_not_reach_the_terminal_as_commands(tmux, subjects):
    start(tmux, subjects)
    tmux.press("Enter")
    tmux.shows(r'kv "1"\ \x1b[2J\x1b]0;owned\x07\x0a\xe2\x80\xae\xc2\x9b31m', "model.memx")
    assert "owned" not in tmux.state("#{pane_title}")


def test_it_follows_the_size_of_the_window(tmux, subjects):
    start(tmux, subjects)
    for width, height in [(160, 50), (3, 2), (50, 14), (80, 24)]:
        tmux.run("resize-window", "-x", width, "-y", height)

        def look(width=width, height=height):
            lines = tmux.screen().splitlines()
            assert len(lines) == height and lines[-1].startswith("q "), lines
            assert max(map(len, lines)) == width
            assert any("WRITE/s" in line for line in lines) == (width > 100)

        eventually(look)


def test_no_color(tmux, subjects):
    start(tmux, subjects)
    assert COLOR.search(tmux.screen("-e"))
    tmux.press("q")
    expect_restored(tmux, 0)
    start(tmux, subjects, "NO_COLOR=1")
    assert not COLOR.search(tmux.screen("-e"))


@pytest.mark.parametrize("prefix", ["LC_ALL=C", "LC_ALL=C TERM=vt100"])
def test_without_unicode(tmux, subjects, prefix):
    start(tmux, subjects, prefix)
    assert tmux.shows("# resident", "- disk", "no faults").isascii()


@pytest.mark.parametrize("prefix", ["TERM=dumb", "TERM=no-such-terminal", "</dev/null"])
def test_it_prints_once_where_it_cannot_draw(tmux, subjects, prefix):
    tmux.enter(f"{prefix} memx-top -i 0.1 -p {subjects[1].pid}; echo code=$?")
    tmux.shows("little", "code=0")


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGABRT"])
def test_a_signal_leaves_the_terminal_as_it_was(tmux, subjects, name):
    number = getattr(signal, name)
    pid = start(tmux, subjects, "ulimit -c 0;")
    assert tmux.state("#{alternate_on} #{cursor_flag} #{keypad_cursor_flag}") == "1 0 1"
    os.kill(pid, number)
    expect_restored(tmux, 128 + number)


def test_it_restores_the_terminal_itself_and_not_through_the_shell(tmux, subjects):
    # An interactive shell puts the modes back after a job is killed, and sh -c does not.
    pids = subjects[1].pid
    script = f"trap : INT; memx-top -p {pids}; stty -g | cmp -s - before && echo modes=$((1 + 1))"
    tmux.enter(f"stty -g >before; sh -c '{script}'")
    tmux.shows("process 1 of 1")
    tmux.press("C-c")
    tmux.shows("modes=2")


def test_it_can_be_suspended_and_continued(tmux, subjects):
    start(tmux, subjects)
    tmux.press("C-z")
    expect_restored(tmux, 128 + signal.SIGTSTP)
    tmux.enter("fg")
    tmux.shows("process 1 of 2")
    tmux.press("q")
    expect_restored(tmux, 0)


def test_it_ends_with_its_terminal_even_if_hangups_are_ignored(tmux, subjects):
    pid = start(tmux, subjects, "trap '' HUP;")
    tmux.run("kill-server")

    def gone():
        # The link is dead in a process that has ended, whether or not it has been reaped.
        assert not os.path.exists(f"/proc/{pid}/exe")

    eventually(gone)
