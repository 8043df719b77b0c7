"""The caller's own account."""

from evalbus_gateway.call import Call
from evalbus_gateway.routes import INSTALLATION, Routes
from evalbus_shared.contracts.access import Caller, ChangePassword, EndSessions
from evalbus_shared.specs.access import PasswordChange

routes = Routes("Your account", INSTALLATION)


@routes.get("/me", "viewer")
async def who_am_i(call: Call) -> Caller:
    """Tell whose token this is."""
    return call.caller


@routes.put("/me/password", "viewer")
async def change_password(call: Call, body: PasswordChange) -> None:
    """Change your password. This signs you out everywhere."""
    await call.ask(ChangePassword(caller=call.caller, current=body.current, new=body.new))


@routes.delete("/me/sessions", "viewer")
async def end_my_sessions(call: Call) -> None:
    """Sign out of the console everywhere."""
    await call.ask(EndSessions(workspace=call.caller.workspace, name=call.caller.name))
