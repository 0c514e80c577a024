"""A real OpenID provider on loopback."""

import os
import pwd
from operator import attrgetter

import pytest

PEOPLE = {
    "id-1": {"uid": "ann", "groups": ["hpc"], "preferred_username": "bob"},
    "id-2": {"uid": "olga", "groups": ["hpc-admins"]},
    "id-3": {"uid": "eve", "groups": ["library"]},
    "id-4": {"uid": pwd.getpwuid(os.geteuid()).pw_name, "groups": ["hpc"]},  # who runs the tests' jobs
}


def fit_to_authlib(patch):
    """The provider's last release for Python 3.11 uses names that Authlib has since changed."""
    import oidc_provider_mock
    from authlib.oauth2 import OAuth2Request

    for name in ("redirect_uri", "data"):
        patch.setattr(OAuth2Request, name, property(attrgetter(f"payload.{name}")), raising=False)
    grant = oidc_provider_mock._app.OpenIDCode
    user_info = grant.generate_user_info
    for name, method in {
        "get_client_claims": lambda self, client: {
            "iss": self.get_jwt_config(None)["iss"],
            "aud": [client.id],
        },
        "resolve_client_private_key": lambda self, _: self.get_jwt_config(None)["key"],
        "generate_user_info": lambda self, user, scope, claims=None: user_info(self, user, scope),
    }.items():
        patch.setattr(grant, name, method)


@pytest.fixture(scope="module")
def issuer():
    """Its URL. Its sign-in page has a button for each of PEOPLE."""
    import oidc_provider_mock

    people = [oidc_provider_mock.User(sub=sub, claims=claims) for sub, claims in PEOPLE.items()]
    with (
        pytest.MonkeyPatch.context() as patch,
        oidc_provider_mock.run_server_in_thread(require_nonce=True, user_claims=people) as provider,
    ):
        patch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")  # for the provider, which has no certificate
        fit_to_authlib(patch)
        yield f"http://127.0.0.1:{provider.server_port}"
