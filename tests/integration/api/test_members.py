"""Workspaces, members, tokens, administrators and the audit trail."""

from evalbus_registry.access.members import can_review
from tests.support.api import PASSWORD, bearer, problem_of


async def test_the_default_workspace_always_exists(api_on_both):
    api = api_on_both
    workspaces = api.root("/v1/workspaces")
    assert problem_of(await api.post(workspaces, json={"name": "default"})) == (409, "name")
    assert (await api.post(workspaces, json={"name": "apps"})).status_code == 201
    assert problem_of(await api.post(workspaces, json={"name": "apps"})) == (409, "name")
    assert problem_of(await api.post(workspaces, json={"name": "a.b"})) == (422, "name")
    assert await api.every_item(workspaces, limit=1) == [{"name": "apps"}, {"name": "default"}]


async def test_the_admin_token_is_an_administrator_named_admin(api):
    me = await api.ok("GET", api.root("/v1/me"))
    assert me == {"name": "admin", "workspace": None, "role": "administrator"}
    assert problem_of(await api.post("tokens", json={"name": "admin", "role": "viewer"}))[0] == 409


async def test_a_token_follows_its_members_role_until_it_is_revoked(api_on_both):
    api = api_on_both
    headers = bearer(await api.token("ci", "viewer"))
    prompt = {"name": "p", "user": "{{ input }}"}
    assert (await api.post("prompts", json=prompt, headers=headers)).status_code == 403
    await api.ok("PUT", "members/ci", {"name": "ci", "role": "developer"})
    assert (await api.post("prompts", json=prompt, headers=headers)).status_code == 201

    await api.ok("DELETE", "tokens/ci")
    await api.token("ci", "developer")
    assert (await api.get("prompts", headers=headers)).status_code == 401


async def test_tokens_are_the_members_that_sign_in_by_token(api):
    await api.ok("POST", "members", {"name": "张三", "role": "reviewer"})
    await api.token("ci", "developer")
    members = await api.every_item("members", limit=1)
    assert [(m["name"], m["signs_in_by"]) for m in members] == [("ci", "token"), ("张三", None)]
    assert [m["name"] for m in await api.every_item("tokens")] == ["ci"]
    assert problem_of(await api.delete("tokens/张三")) == (404, "name")
    with_password = {"name": "ci", "role": "developer", "password": PASSWORD}
    assert problem_of(await api.put("members/ci", json=with_password)) == (422, "password")


async def test_a_workspace_cannot_make_an_administrator(api):
    for path in ("members", "tokens"):
        response = await api.post(path, json={"name": "eve", "role": "administrator"})
        assert problem_of(response) == (422, "role")


async def test_a_member_and_an_administrator_never_share_a_name(api):
    administrators = api.root("/v1/administrators")
    await api.token("ci", "viewer")
    await api.ok("POST", administrators, {"name": "root", "password": PASSWORD})

    as_member = await api.post("members", json={"name": "root", "role": "admin"})
    as_administrator = await api.post(administrators, json={"name": "ci", "password": PASSWORD})
    taken_over = await api.put("members/root", json={"name": "root", "role": "admin"})
    assert problem_of(as_member) == problem_of(as_administrator) == (409, "name")
    assert problem_of(taken_over) == (404, "name")


async def test_reviewers_developers_and_administrators_can_review(api):
    for role in ("viewer", "reviewer", "developer"):
        await api.token(role, role)
    documents = api.platform.backends.documents
    names = ("viewer", "reviewer", "developer", "admin", "nobody")
    able = [name for name in names if await can_review(documents, "default", name)]
    assert able == ["reviewer", "developer", "admin"]
    assert not await can_review(documents, "other", "reviewer")


async def test_the_audit_trail_has_each_change_and_nothing_else(api_on_both):
    api = api_on_both
    headers = bearer(await api.token("ci", "developer"))
    await api.ok("POST", "prompts", {"name": "p", "user": "a"}, headers=headers)
    await api.ok("PUT", "prompts/p", {"name": "p", "user": "b"}, headers=headers)
    await api.ok("GET", "prompts/p", headers=headers)
    assert (await api.delete("prompts/absent", headers=headers)).status_code == 404
    await api.ok("DELETE", "prompts/p", headers=headers)
    await api.ok("POST", api.root("/v1/workspaces"), {"name": "apps"})

    def brief(entries):
        return [(entry["actor"], entry["action"], entry["target"]) for entry in entries]

    assert brief(await api.every_item("audit", limit=3)) == [
        ("ci", "delete_prompt", "prompts/p"),
        ("ci", "update_prompt", "prompts/p"),
        ("ci", "create_prompt", "prompts/p"),
        ("admin", "create_token", "tokens/ci"),
    ]
    installation = await api.every_item(api.root("/v1/audit"))
    assert brief(installation) == [("admin", "create_workspace", "workspaces/apps")]
