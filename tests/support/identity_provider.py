"""A strict OpenID provider on loopback, which a test can make misbehave in one way at a time."""

import secrets
import time
from base64 import b64encode, urlsafe_b64encode
from hashlib import sha256
from urllib.parse import quote_plus

from aiohttp import web
from aiohttp.test_utils import TestServer
from joserfc import jwt
from joserfc.jwk import ECKey, KeySet
from yarl import URL

CLIENT_ID, CLIENT_SECRET = "evalbus", "the client's secret: +/="


def new_key(kid):
    return ECKey.generate_key("P-256", {"kid": kid})


class IdentityProvider:
    """Whoever is its `person` is signed in at once. `overrides` go into the next ID tokens."""

    def __init__(self):
        self.person = {}
        self.overrides = {}
        self.userinfo = {}
        self.discovery = {}
        self.key = new_key("first")
        self.sign = lambda claims: jwt.encode(
            {"alg": "ES256", "kid": self.key.kid}, claims, self.key
        )
        self.takes_codes_again = False
        self._grants = {}

    async def __aenter__(self):
        application = web.Application()
        application.router.add_get("/.well-known/openid-configuration", self._describe)
        application.router.add_get("/authorize", self._authorize)
        application.router.add_post("/token", self._redeem)
        application.router.add_get("/keys", self._keys)
        application.router.add_get("/userinfo", self._userinfo)
        self.server = TestServer(application)
        await self.server.start_server()
        self.issuer = str(self.server.make_url("")).rstrip("/")
        return self

    async def __aexit__(self, *error):
        await self.server.close()

    @property
    def settings(self):
        return {
            "oidc_issuer": self.issuer,
            "oidc_client_id": CLIENT_ID,
            "oidc_client_secret": CLIENT_SECRET,
        }

    def expect(self, subject, name, *groups):
        self.person = {"sub": subject, "preferred_username": name, "groups": list(groups)}

    async def _describe(self, request):
        paths = {
            "authorization_endpoint": "/authorize",
            "token_endpoint": "/token",
            "jwks_uri": "/keys",
            "userinfo_endpoint": "/userinfo",
        }
        addresses = {name: self.issuer + path for name, path in paths.items()}
        return web.json_response({"issuer": self.issuer, **addresses, **self.discovery})

    async def _authorize(self, request):
        asked = request.query
        assert (asked["response_type"], asked["code_challenge_method"]) == ("code", "S256")
        assert asked["client_id"] == CLIENT_ID and "openid" in asked["scope"].split()
        code = secrets.token_urlsafe()
        self._grants[code] = (asked, self.person)
        raise web.HTTPFound(URL(asked["redirect_uri"]).with_query(code=code, state=asked["state"]))

    async def _redeem(self, request):
        form = await request.post()
        login = f"{CLIENT_ID}:{quote_plus(CLIENT_SECRET)}"
        if request.headers.get("Authorization") != f"Basic {b64encode(login.encode()).decode()}":
            return web.json_response({"error": "invalid_client"}, status=401)
        take = self._grants.get if self.takes_codes_again else self._grants.pop
        asked, person = take(form["code"], ({}, {}))
        challenge = urlsafe_b64encode(sha256(form["code_verifier"].encode()).digest())
        shown = (challenge.decode().rstrip("="), form["redirect_uri"])
        if shown != (asked.get("code_challenge"), asked.get("redirect_uri")):
            return web.json_response({"error": "invalid_grant"}, status=400)
        moment = int(time.time())
        claims = {"iss": self.issuer, "aud": CLIENT_ID, "iat": moment, "exp": moment + 300}
        claims |= {"nonce": asked["nonce"], **person, **self.overrides}
        given = {name: value for name, value in claims.items() if value is not None}
        return web.json_response({"id_token": self.sign(given), "access_token": "access"})

    async def _keys(self, request):
        return web.json_response(KeySet([self.key]).as_dict())

    async def _userinfo(self, request):
        assert request.headers["Authorization"] == "Bearer access"
        return web.json_response(self.person | self.userinfo)
