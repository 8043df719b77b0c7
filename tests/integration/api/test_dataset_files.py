"""Several files as one version, and the images of a dataset's rows."""

import io
from base64 import b64encode
from zipfile import ZipFile

from tests.support.api import ROWS, json_lines, problem_of
from tests.support.images import png

GOOD = json_lines(ROWS)


def several(**contents):
    return [("files", (name.replace("_", "."), content)) for name, content in contents.items()]


async def stored_keys(api):
    return [blob.key async for blob in api.platform.backends.blobs.scan("workspaces/")]


async def test_files_sent_together_make_one_version_or_leave_nothing(api):
    path = "datasets/sums/files"

    refused = await api.put(path, files=several(a_jsonl=GOOD, b_jsonl=b"{broken"))
    assert refused.status_code == 422 and "b.jsonl" in refused.json()["detail"]
    assert await api.every_item("datasets") == await stored_keys(api) == []

    made = await api.ok("PUT", path, files=several(a_jsonl=GOOD, 题目_jsonl=GOOD))
    assert (made["version"], made["rows"]) == (1, 6)
    assert [file["name"] for file in made["files"]] == ["a.jsonl", "题目.jsonl"]
    kept = await stored_keys(api)
    assert kept

    whole = api.build_request("PUT", path, files=several(c_jsonl=GOOD, d_jsonl=GOOD))
    kind = {"Content-Type": whole.headers["Content-Type"]}
    refusals = [
        await api.put(path, params={"new": True}, files=several(c_jsonl=GOOD)),
        await api.put(path, files=several(c_jsonl=GOOD) * 2),
        await api.put(path, content=GOOD),
        await api.put(path, content=whole.read()[:-100], headers=kind),
    ]
    assert [problem_of(each)[0] for each in refusals] == [409, 422, 422, 400]
    assert (await api.ok("GET", "datasets/sums"), await stored_keys(api)) == (made, kept)


async def test_a_rows_images_are_read_from_its_cells_and_from_archives(api_on_both):
    api, archive = api_on_both, io.BytesIO()
    with ZipFile(archive, "w") as images:
        images.writestr("cats/1.png", png(1))
        images.writestr("cats/2.png", png(2))
        images.writestr("page.png", "<script></script>")
    inline = "data:image/png;base64," + b64encode(png(3)).decode()
    rows = [{"image": "cats/2.png", "more": [inline, "page.png", "gone.png"]}, {"image": "text"}]
    files = several(rows_jsonl=json_lines(rows), images_zip=archive.getvalue())
    await api.ok("PUT", "datasets/cats/files", params={"encoding": "utf-8"}, files=files)

    replies = [await api.get("datasets/cats/image", params={"number": n}) for n in range(5)]

    assert [reply.content for reply in replies[:2]] == [png(2), png(3)]
    assert replies[0].headers["Content-Type"] == "image/png"
    assert [reply.status_code for reply in replies[2:]] == [404] * 3
    assert (await api.get("datasets/cats/image?row=1")).status_code == 404
