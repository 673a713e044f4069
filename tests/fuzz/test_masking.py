"""A secret in any form that docs/secrets.md lists is hidden, whatever text is around it."""

import json
import string
from urllib.parse import quote

from hypothesis import assume, given
from hypothesis import strategies as st

from fuzz import ODD_CHARACTERS, assert_linear, examples
from taskglass.exporting import Masker

mask = Masker().mask

NAMES = [
    *["password", "DB_PASSWORD", "passwd", "passphrase", "passcode", "db_pass", "db_pwd", "db_pw"],
    *["client_secret", "accessToken", "token", "id_jwt", "sessionid", "credentials", "x_auth"],
    *["X-Api-Key", "api_key", "access_key", "private_key", "STRIPE_KEY", "secrets", "Cookie"],
]
# NAME stands for a secret name, and SECRET for its value.
QUOTED_FORMS = [
    *['{"NAME": "SECRET"}', "{'NAME': 'SECRET'}", "NAME='SECRET'", "['--NAME', 'SECRET']"],
    *['{"name": "NAME", "value": "SECRET"}', 'NAME:\n  "SECRET"', "PASSWORD 'SECRET'"],
    *["CREATE USER a IDENTIFIED BY 'SECRET'", "SET PASSWORD FOR a = 'SECRET'"],
]
URL_FORMS = ["redis://:SECRET@cache", "postgres://app:SECRET@db/shop", "/orders?page=1&sig=SECRET"]
BARE_FORMS = [
    *["NAME=SECRET", "NAME: SECRET", "--NAME SECRET", "NAME:\n  SECRET\n", "NAME: |\n  SECRET"],
    *["name: NAME\nvalue: SECRET", "API key provided: SECRET", "host=db password=SECRET"],
    *["Server=db;Pwd=SECRET;", "https://SECRET@git.example", "sqlplus scott/SECRET@db"],
    *["scott/SECRET@db:1521/shop", "Bearer SECRET", "Basic SECRET", "Authorization: Token SECRET"],
    *["mysqldump -pSECRET", "curl -u me:SECRET", "sqlcmd -P SECRET", "redis-cli -a SECRET"],
    *["sshpass -p SECRET", "docker login -p SECRET", "mongodump -p SECRET"],
    "-----BEGIN RSA PRIVATE KEY-----\nSECRET\n-----END RSA PRIVATE KEY-----",
    "NAME\n  Input should be valid [type=x, input_value='SECRET', input_type=str]",
]
PREFIXES = [
    *["dckr_pat_", "npm_", "pypi-", "ghp_", "github_pat_", "glpat-", "AIza", "ya29.", "GOCSPX-"],
    *["hf_", "sk-", "SG.", "hvs.", "xoxb-", "xapp-", "sk_live_", "rk_test_", "whsec_", "eyJ"],
    *["https://hooks.slack.com/services/", "https://api.telegram.org/bot"],
]
PIECES = [
    *" \n\t\\'\"@:;,.?&=/()[]{}<>|#-%$*…a1A",
    *["***", "://", "\\/", "\\n", ": ", ", ", "--", "'''", "$$", "%3A%2F%2F", "%3F", "%3D", "%25"],
    *["token", "password", "Pwd", "auth", "Authorization", "Cookie", "A_KEY", "name", "value"],
    *["Bearer ", "basic ", "the ", "is ", "bad ", "cannot get ", "None", "oracle ", "eyJ", "sk-"],
    *["mysql ", "curl ", "login ", "-p", "-u ", "IDENTIFIED BY ", "grant ", " input_value="],
    *["'loc': (", "'input': ", 'File "a"\n  ', "-----BEGIN PRIVATE KEY-----", "|\n ", "a/b@"],
]
ORDINARY = [
    *["failed", "can't", "connect", "to", "Error:", "(code 7)", "[x]", "a=1", "'a'", '"b"', "é"],
    *["http://db/x", "ann@example.com", "50%", "token", "password=None", "why?", "\n", "{}", "-v"],
]
MARK = "Zq7xW9"  # It is in each part of a secret, and in no other text.
LETTERS = string.ascii_letters + string.digits
WRAPPERS = [repr, json.dumps, "OSError({!r})".format]
# Plain random choices cover these many forms more evenly than Hypothesis's own, and far faster.
RANDOM = st.randoms(use_true_random=True)


def fill(random, forms, alphabet=LETTERS):
    parts = ("".join(random.choices(alphabet, k=random.randrange(4))) for _ in range(4))
    secret = MARK + "".join(part + MARK for part in parts)
    return random.choice(forms).replace("NAME", random.choice(NAMES)).replace("SECRET", secret)


def planted(random):
    in_a_url = fill(random, URL_FORMS, "a1-._~!$*+,;=:@%")
    encoded = quote(random.choice([in_a_url, fill(random, ['{"NAME":"SECRET"}'])]), safe="")
    needs_escapes = fill(random, ["SECRET"], "n'\"\\\n, :}")
    kinds = [
        fill(random, QUOTED_FORMS, "a1 !#$%&()*+,-./:;<=>?@[]^_`{|}~é"),
        fill(random, BARE_FORMS),
        fill(random, ["NAME=SECRET", "NAME: SECRET", "--NAME SECRET"], "!#$%*+-./:<>?@^_|~()[]{}"),
        fill(random, [prefix + "SECRET" * 3 for prefix in PREFIXES]),
        random.choice([repr, json.dumps])({random.choice(NAMES): needs_escapes}),
        in_a_url,
        encoded,
        quote(encoded, safe=""),
    ]
    return random.choices(kinds, weights=[3, 6, 1, 1, 1, 1, 1, 1])[0]


def sentence(random):
    return " ".join(random.choices(ORDINARY, k=random.randrange(5)))


def noise(random, least, most):
    return "".join(random.choices([*PIECES, *ODD_CHARACTERS], k=random.randint(least, most)))


@examples(200)
@given(RANDOM)
def test_a_planted_secret_is_hidden(random):
    gap = random.choice([" ", " ", "\n", "\r\n", "\t"])
    text = sentence(random)
    for _ in range(random.randint(1, 2)):
        text = gap.join([text, planted(random), sentence(random)])
    for wrap in random.choices(WRAPPERS, k=random.randrange(3)):
        text = wrap(text)
    assert MARK not in mask(text), text
    assert MARK not in json.dumps(Masker().mask_data({"lines": [text]})), text


@examples(100)
@given(RANDOM)
def test_a_text_that_is_cut_inside_a_secret_shows_none_of_it(random):
    form = planted(random)
    assume(not form.startswith("scott/"))  # Up to its @, this one reads as a path.
    end = random.randint(form.index(MARK), form.rindex(MARK)) + len(MARK)
    text = f"{sentence(random)} {form[:end]}…"
    assert MARK not in mask(text), text


@examples(100)
@given(RANDOM)
def test_any_text_is_masked_once_and_for_all(random):
    text = noise(random, 1, 40)
    masked = mask(text)
    assert mask(masked) == masked, text


@examples(15)
@given(RANDOM)
def test_the_time_is_in_proportion_to_the_length(random):
    assert_linear(mask, noise(random, 0, 4), noise(random, 1, 5), noise(random, 0, 4))
