import asyncio
import random
from datetime import timedelta

import pytest

from evalbus_shared.domain.base import now
from evalbus_shared.domain.errors import InvalidInputError, NotFoundError


@pytest.fixture(params=["embedded", "real", pytest.param("seaweed", marks=pytest.mark.deployment)])
def backend_settings(request):
    return request.getfixturevalue(f"{request.param}_settings")


@pytest.fixture
def blobs(backends):
    return backends.blobs


async def keys_of(blobs, prefix):
    return [blob.key async for blob in blobs.scan(prefix)]


async def test_blobs_with_any_names_come_back_and_list_in_order(blobs):
    names = ["a b+c", "%2e%2e", "a?x=1#y", "<&>", ".hidden", "数据/问答.jsonl", "😀", "Z"]
    for name in names:
        await blobs.put(f"w/{name}", name.encode())
    await blobs.put("w-other/a", b"")
    for name in names:
        assert await blobs.get(f"w/{name}") == name.encode()
    assert await blobs.get("w-other/a") == b""
    assert await keys_of(blobs, "w/") == sorted(f"w/{name}" for name in names)
    await blobs.delete_prefix("w/")
    assert await keys_of(blobs, "w/") == []


async def test_a_listing_gives_size_and_time(blobs):
    await blobs.put("w/a", b"old")
    await blobs.put("w/a", b"newer")
    [blob] = [blob async for blob in blobs.scan("w/")]
    assert blob.size == 5
    assert abs(now() - blob.modified) < timedelta(minutes=5)


async def test_a_file_of_several_parts_goes_up_and_comes_down(blobs, tmp_path):
    content = random.Random(1).randbytes(17 * 2**20)
    (tmp_path / "up").write_bytes(content)
    await blobs.upload("w/file", tmp_path / "up")
    await blobs.download("w/file", tmp_path / "down")
    assert (tmp_path / "down").read_bytes() == content
    assert await blobs.get_part("w/file", 2**24, 100) == content[2**24 :][:100]


async def test_a_missing_blob_is_not_found(blobs, tmp_path):
    await blobs.put("w/folder/a", b"")
    for key in ("w/missing", "w/folder", "w/folder/a/below"):
        with pytest.raises(NotFoundError):
            await blobs.get(key)
        with pytest.raises(NotFoundError):
            await blobs.download(key, tmp_path / "down")
    assert not (tmp_path / "down").exists()


async def test_deleting_takes_only_what_is_named(blobs):
    for key in ("w/run/a", "w/run/deep/b", "w/run2/a", "w/run2/b"):
        await blobs.put(key, b"")
    await blobs.delete_prefix("w/run/")
    await blobs.delete_prefix("w/missing/")
    await blobs.delete("w/run2/a")
    await blobs.delete("w/missing")
    assert await keys_of(blobs, "w/") == ["w/run2/b"]


async def test_a_reader_never_sees_half_a_blob(blobs):
    versions = [bytes([number]) * 500_000 for number in range(6)]
    await blobs.put("w/a", versions[0])

    async def write_then_read(version):
        await blobs.put("w/a", version)
        return await blobs.get("w/a")

    assert set(await asyncio.gather(*map(write_then_read, versions))) <= set(versions)


async def test_a_key_that_is_a_path_or_too_long_is_refused(blobs):
    paths = ["../a", "/a", "w/../a", "w/./a", "w//a", "w\\a", "", "w/\0", "w/\udc80"]
    for key in [*paths, "w/" + "长" * 86, "w/" * 600 + "a"]:
        with pytest.raises(InvalidInputError):
            await blobs.put(key, b"")
        with pytest.raises(InvalidInputError):
            await blobs.delete_prefix(f"{key}/")
