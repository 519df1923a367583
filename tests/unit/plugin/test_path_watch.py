"""The plugin's wait for files, on the real inotify."""

import asyncio
import errno
import shutil

import pytest

from nicbus_plugin.kubelet import path_watch

LOOK_S = 0.01


async def waiting_for(condition, path):
    """A task that has found the condition false, and the list of its looks."""
    looks, has_looked = [], asyncio.Event()

    def look():
        looks.append(condition())
        has_looked.set()
        return looks[-1]

    task = asyncio.create_task(path_watch.wait_until(look, [path], LOOK_S))
    await has_looked.wait()
    return task, looks


@pytest.fixture(autouse=True)
def no_unprompted_looks(monkeypatch):
    monkeypatch.setattr(path_watch, "_UNPROMPTED_S", 1e9)


async def test_a_file_is_seen_to_come_in_folders_that_did_not_exist(tmp_path):
    path = tmp_path / "run" / "dranet" / "dranet.db"
    task, looks = await waiting_for(path.exists, path)
    path.parent.mkdir(parents=True)
    while len(looks) < 2:
        await asyncio.sleep(LOOK_S)
    path.touch()
    await asyncio.wait_for(task, 20)
    assert looks[-1]


@pytest.mark.parametrize("remove", [shutil.rmtree, lambda folder: folder.rename(f"{folder}.old")])
async def test_a_file_is_seen_to_go_with_its_folder(tmp_path, remove):
    path = tmp_path / "plugins" / "dra.sock"
    path.parent.mkdir()
    path.touch()
    task, looks = await waiting_for(lambda: not path.exists(), path)
    remove(path.parent)
    await asyncio.wait_for(task, 20)
    assert looks == [False, True]


async def test_nothing_is_looked_at_while_the_folder_stays_as_it_is(tmp_path):
    path = tmp_path / "dranet.db"
    task, looks = await waiting_for(path.exists, path)
    await asyncio.wait([task], timeout=20 * LOOK_S)
    assert looks == [False]
    task.cancel()


async def test_a_node_with_no_inotify_to_spare_is_polled(tmp_path, monkeypatch):
    def used_up():
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(path_watch, "Inotify", used_up)
    path = tmp_path / "dranet.db"
    task, looks = await waiting_for(path.exists, path)
    path.touch()
    await asyncio.wait_for(task, 20)
    assert looks[-1]
