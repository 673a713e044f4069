"""What the masker hides, what it leaves, and what it costs."""

import json
import re
import subprocess
import time
import traceback
from base64 import b64encode
from functools import partial
from pathlib import Path

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taskglass import ConfigError
from taskglass.exporting import Masker

mask = Masker().mask

# What stands between « and » is the secret.
SECRETS = [
    "postgresql://app:«Zq7xW9»@db:5432/shop",
    "jwt=«Zq7xW9» sessionid=«Zq7xW9» ADMIN_PW=«Zq7xW9»",
    "redis://:«Zq7xW9»@cache/0 and amqp://guest:«Zq7xW9»@mq",
    "mysql+pymysql://me%40corp.test:«Zq7/x#W@9»@db/shop",
    "mongodb://app:«Zq7xW9»@a:27017,b:27017/shop",
    "https://me:«Zq7xW9»@registry.test/@scope/name",
    "app:«Zq7xW9»@tcp(db:3306)/shop",
    "for url 'https://api.test/v1?key=«Zq7xW9»&page=«7»'",
    "Max retries exceeded with url: /v1/a?sig=«Zq7%2FxW9==» (Caused by X)",
    "see (https://a.test/?q=«Zq7'xW9»&empty=&flag#state=«Zq7»).",
    "host=db password=«Zq7xW9» dbname=shop",
    r"host=db password = '«Zq7 \'xW9»' dbname=shop",
    "Server=db;Pwd=«Zq7;xW9»;User Id=app",
    "DRIVER={x};PWD=«{Zq7;x=W9}»;UID=app",
    "Command '['psql', 'host=db password=«Zq7xW9»']' returned non-zero exit status 2.",
    "Command '['tool', '--api-key', '«Zq7 xW9»', '--fast']' died",
    "Command '['tool', '--password=«Zq7 xW9»', 'x']' died",
    "Command 'PGPASSWORD=«Zq7xW9» pg_dump --token «Zq7xW9» shop' died",
    "Command '['mysqldump', '-uroot', '-p«Zq7xW9»', 'shop']' died",
    "Command '['curl', '-u', 'me:«Zq7xW9»', 'x']' died",
    "redis-cli -h cache -a «Zq7xW9» ping",
    "docker login -u me -p «Zq7xW9»",
    "Command '['helm', 'registry', 'login', 'r.test', '-p', '«Zq7xW9»']' died",
    "smtp_pass=«Zq7xW9» developer_token=«Zq7xW9» install_pass=«Zq7xW9»",
    "sent Bearer «Zq7.xW9-_» to them",
    "sent bearer «zqxw».",
    "Authorization: Basic «Zq7xW9==»\nHost: a",
    "Authorization: «AWS4 Zq7, Signature=xW9»\nHost: a",
    "Cookie: «a=Zq7; b=xW9»\r\nHost: a",
    "X-Api-Key: «Zq7xW9»",
    "Wrong API key: «Zq7xW9»",
    "<Engine pg://me:«Zq7<xW9»@db>",
    '  File "a.py", line 1, in f\n    connect("password=" + mine, token="«Zq7xW9»")',
    "[(b'x-auth-token', b'«Zq7xW9»'), (b'host', b'a')]",
    '{"user": "me", "accessToken": "«Zq7\\"xW9»", "n": 1}',
    '{"client_secret":"«Zq7xW9»","n":1}',
    r'"{\"password\": \"«Zq7\\\"xW9»\", \"n\": 1}"',
    "{'api_key': '«Zq7xW9»', 'Authorization': '«Bearer Zq7xW9»'}",
    "<QueryDict: {'password1': «['Zq7]xW9']», 'user': ['me']}>",
    "Settings(secret_key='«Zq7xW9»', token=Secret('«Zq7xW9»'), auth=«('Zq7', 'xW9')», n=1)",
    "AWS_SECRET_ACCESS_KEY=«Zq7/xW9+» GITHUB_TOKEN=«Zq7xW9» DB_PASS=«Zq7xW9»",
    "db:\n  password: «Zq7 xW9»\n  port: 5432",
    "refused token: «Zq7xW9», try again",
    "secret = «Zq7xW9»",
    "user=me&password=«Zq7xW9»&next=home",
    "<password>«Zq7xW9»</password>",
    "ALTER ROLE app PASSWORD '«Zq7xW9»'",
    "-----BEGIN RSA PRIVATE KEY-----«\nZq7\nxW9\n»-----END RSA PRIVATE KEY-----",
    '  File "a.py", line 1, in f\n    connect("password=«Zq7xW9»", token="«Zq7xW9»", secret=mine)',
    '  File "<string>", line 1, in f\nValueError: password=«Zq7xW9»',
    "Authorization: Token «Zq7xW9»\nHost: a",
    "Authorization:\ttoken\t«zqxw»",
    "Command '['curl', '-H', 'Authorization: token «Zq7xW9»']' died",
    "Cookie: «a; b=Zq7xW9»\nHost: a",
    "cookie=«a; b=Zq7xW9»",
    "https://a.test/x?q=«a b & c»&key=«Zq7xW9» timed out",
    "control characters. '/x?q=«a b»&key=«Zq7 xW9»' (found at least ' ')",
    'https://a.test/x?f=«"Zq7"»&g=«{"a": "xW9"}»&sig=«Zq7xW9»',
    "/a?x=«1» moved to /b?y=«2»&z=«3»",
    '{"url": "/a?x=«1»", "body": "b&c=«Zq7xW9»"}',
    "'/a?x=«1»' failed, as did '/b'",
    "STRIPE_KEY=«Zq7xW9» OPENAI_KEY=«Zq7xW9» {'S3_KEYS': '«Zq7xW9»'}",
    "{'api_keys': «['Zq7', 'xW9']», 'passwords': «['Zq7']», 'max_tokens': 5}",
    "secrets=«Zq7xW9» access_tokens=«Zq7xW9» cookies=«{'a': 'Zq7'}»",
    "Incorrect API key provided: «Zq7xW9». See your account.",
    "db.password\n  Too short [type=x, input_value=«'Zq7xW9'», input_type=str]\nport\n"
    "  Not a number [type=x, input_value='a', input_type=str]",
    "port\n  Required [type=x, input_value=«{'host': 'db.int...word': 'Zq7xW9'}», input_type=dict]",
    r"1 error\nauth.0\n  Not text [type=x, input_value=«b'Zq7xW9'», input_type=bytes]",
    "[{'loc': ('body', 'password'), 'msg': 'Too short', 'input': '«Zq7xW9»'}]",
    "Server=db;Password=«Zq7 xW9»;User Id=app",
    "Server=db; Pwd=«a Zq7 xW9»; Encrypt=yes",
    r'{"dsn": "postgres:\/\/app:«Zq7xW9»@db:5432\/shop"}',
    "db:\n  password:\n    «Zq7 xW9»\n  host: a",
    "Password:\n«Zq7xW9»\nLogin failed",
    "api_key: \r\n  «Zq7xW9==»\r\nregion: eu",
    '{\n  "token":\n    "«Zq7xW9»",\n  "n": 1\n}',
    r"b'X-Api-Key:\r\n «Zq7xW9» '",
    "Authorization:\n  Basic «Zq7xW9==»\nHost: a",
    "tool --token \\\n  «Zq7xW9» --fast",
    "<password>\n  «Zq7xW9»\n</password>",
    "private_key: |-\n  «Zq7\n\n  xW9»\nhost: a",
    "GET /proxy/postgres%3A%2F%2Fapp%3A«Zq7%2540xW9»%40db%2Fshop failed",
    "next=https%3a//a.test/cb%3fcode%3d«Zq7%20xW9»%26n%3d«1» (twice)",
    "https%253A%252F%252Fa.test%252Fcb%253Fsig%253D«Zq7xW9»",
    "body user%3Dme%26password%3D«Zq7xW9»",
    "state %7B%22token%22%3A%22«Zq7xW9»%22%7D",
    "[SQL: CREATE USER 'a'@'%' IDENTIFIED BY '«Zq7''xW9»' ACCOUNT LOCK]",
    "near 'IDENTIFIED WITH mysql_native_password BY \"«Zq7xW9»\"' at line 1",
    "alter user scott identified by «Zq7xW9» replace «xW9Zq7»;",
    r"Error('grant all on a.* to b identified by password \'«*Zq7xW9»\'')",
    "LINE 1: ALTER ROLE a ENCRYPTED PASSWORD '«Zq7'' xW9»' VALID UNTIL 'infinity'",
    "ALTER ROLE a PASSWORD E'«Zq7xW9»'; ALTER ROLE b PASSWORD $p$«Zq7 $ xW9»$p$;",
    "CREATE LOGIN a WITH PASSWORD = N'«Zq7xW9»', CHECK_POLICY = OFF",
    "SET PASSWORD FOR 'a'@'b' = '«Zq7xW9»'; SELECT PASSWORD('«Zq7xW9»')",
    "sqlcmd -S db -U sa -P «Zq7xW9» -Q go; bcp t out f -P«Zq7xW9»",
    "Command '['SQLCMD.EXE', '-P', '«Zq7 xW9»', '-p']' died",
    "[{'name': 'password', 'value': '«Zq7 xW9»'}, {'name': 'user', 'value': 'me'}]",
    r'"{\"Name\":\"/app/db_password\",\"Type\":\"SecureString\",\"Value\":\"«Zq7xW9»\"}"',
    "- name: DB_PASSWORD\n  value: «Zq7xW9»\n- name: HOST\n  value: db",
    "Header(name='authorization', value='«Zq7xW9»') <input name=\"token\" value=\"«Zq7xW9»\">",
    "ParameterKey=DbPassword,ParameterValue=«Zq7xW9» x",
]
# Only what follows marks these as secrets, so a cut can leave a part of one.
KNOWN_BY_THEIR_END = [
    "ORA-12154: cannot resolve scott/«Zq7xW9»@db",
    "scott/«Zq7xW9»@db:1521/shop scott/«Zq7xW9»@orclpdb1 scott/«Zq7xW9»@(DESCRIPTION=x)",
    "Command '['expdp', 'scott/«Zq7xW9»@db']' died",
    "DSN=scott/«Zq7xW9»@db",
    "Invalid token: «Zq7xW9», unknown token: '«abcdefghijklmnopqrst»'",
    "Failed to refresh token: «Zq7xW9» was revoked; cannot check password: «hunter»",
    "sent Basic «YTpi» to them",
    "<password> «Zq7xW9»</password>",
    "jdbc:oracle:thin:scott/«Zq7xW9»@//db:1521/shop",
    'sqlplus scott/«"Zq7 xW9"»@10.0.0.1:1521/shop',
    "Password=«Zq7 xW9»;Server=db",
    "password: «no Zq7xW9»",
    "X-Auth-Token: «Token Zq7xW9»",
    "Illegal header value b'Token «Zq7xW9Zq7xW9»\\n'",
    "tokens=«['Zq7xW9']»",
    "{'value': '«Zq7xW9»', 'name': 'password'}",
]
ORDINARY = [
    "upstream is down",
    "No such file: icons/logo@2x.png; cannot deliver to inbox/alice@example.com",
    "npm: types/node@next failed; system/getty@tty1.service; keys/me@host/id",
    "sip:alice@a.test:5060 npm:react@18/index.js mailto:me@a.test/x",
    r"C:\Users\me@corp/x",
    "cannot pull docker://nginx:latest",
    "Unexpected token: <EOF>",
    "Unexpected token: ')' at line 3; unknown token: SELECT; invalid token: 'endfor'",
    "expected <token> but got a number; usage: connect <password> [host]",
    "The bearer plant failed. Pay the bearer promptly. Bearer JWT expected",
    "Basic OAuth2 support, basic MySQL setup",
    "KeyError: 'x' in first_pass: 12 rows; renderPass=shadow pass=12 fail=0",
    "time_to_first_token=0.31 eos_token='</s>' {'cost_per_token': 2}",
    "Failed to refresh token: connection refused",
    "Could not load the API key: [Errno 2] No such file",
    "error reading secret: TimeoutError; unable to change password: 503 Service Unavailable",
    "login failed: mkdir -p /tmp/x",
    r"bad pattern (?P<token>\w+) or scheme.*?=\s or a?|b=c",
    "password=%(password)s token=%r api_key=<your-key>.",
    "hf_hub_download npm_config_registry task-0123456789abcdef0123456789 sk-learn-is-a-long-name",
    "ASIA_PACIFIC_REGION_01 laughs_0123456789012345678901234567890123 keyJar.open.close",
    "max_tokens=100 token_count=3 tokenizer=bpe password_file=/run/x bypass=1 key=a",
    "token = fetch()",
    "self.token = await client.login(user)",
    'secret = os.environ["SECRET"]',
    "if token == other:",
    "KeyError: 'token'",
    "fields ['password', 'email'] are required",
    'password authentication failed for user "app"',
    "InvalidToken: Signature has expired",
    "Invalid token: expired",
    "/etc/passwd: Read-only file system",
    "first pass: 12 rows",
    "Bearer token is missing; use basic auth or Basic HTTP, a basic set-up",
    'WWW-Authenticate: Bearer realm="api"',
    "the --token option is required; pass --password --verbose",
    "{'password': None, 'token': '', 'secret': True}",
    "PWD=/srv/app",
    "http://127.0.0.1:9464/metrics and http://[::1]:80/ and http://a.test:8080/users/@me",
    "ssh://git@a.test:22/x git@a.test:me/x.git mailto:me@a.test nginx:1.2@sha256:0a1b",
    "No answer from http://localhost:9464",
    "Really? a=1. select * from t where a=? and b=?",
    'url = f"postgres://{user}:{password}@{host}/db?sslmode={mode}"',
    'input("Password: ")',
    "mkdir -p /tmp/x; mysql -p shop",
    "Authorization: token is missing",
    "Authorization: failed for user 3",
    "Invalid token: Token signature has expired",
    "Cookie: not set",
    "PRIMARY_KEY=id SORT_KEY=day cache_key=a MONKEY=1",
    "tokens=5 total_tokens=7 {'tokens': 5}",
    "Cannot load secrets: connection refused",
    "No API key provided: set one",
    "actions/checkout@v4 me/repo@main me/lib@1.2.3 library/nginx@sha256:0a HTTP/a.test@CORP.TEST",
    r"http:\/\/a.test:8080\/users\/@me",
    "DB_PASSWORD=\nHOST=db\nAPI_TOKEN=\nDEBUG=\ntoken=\nuser=me",
    "credentials:\n  file: /run/a\npassword:\nhost: db\nsecrets:\n  - db",
    "Invalid token:\n  Signature has expired",
    "Password:\nLogin incorrect for this user",
    '  File "a.py", line 1, in f\n    if not token:\n           ^^^^^\nNameError',
    "GET /files/a%20b%2Fc https%3A%2F%2Fa.test%3A8080%2Fx is 100%3 done",
    "no row is identified by 'id'; an unidentified bystander; the password for 'a' is old",
    "CREATE USER a IDENTIFIED BY RANDOM PASSWORD; check_password('a')",
    "cp -P a b; sqlcmd -p -S db",
    "[{'name': 'password'}, {'name': 'user', 'value': 'me'}, {'name': 'token', 'value': None}]",
    "- name: DB_PASSWORD\n  valueFrom: vault\n- value: db\n  name: HOST",
]


def plain(example):
    return re.sub("[«»]", "", example)


@pytest.mark.parametrize("example", SECRETS + KNOWN_BY_THEIR_END)
def test_only_the_secret_is_hidden(example):
    masked = mask(plain(example))
    assert masked == re.sub("«[^»]*»", "***", example)
    assert mask(masked) == masked


@pytest.mark.parametrize("example", SECRETS)
@pytest.mark.parametrize("mark", ["", "…"])
def test_a_text_that_was_cut_anywhere_shows_no_part_of_the_secret(example, mark):
    text = plain(example)
    if text.startswith("app:"):  # Without a scheme, only what follows marks it as a DSN.
        text = "mysql://" + text
    for length in range(len(text)):
        assert not re.search("Zq|xW|zq", mask(text[:length] + mark)), text[:length]


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_is_left_alone(text):
    assert mask(text) == text


@pytest.mark.parametrize("escape", [str, repr, partial(json.dumps, ensure_ascii=False)])
@pytest.mark.parametrize(
    "text",
    [
        "private_key: |\n  Zq7xW9\n  Zq7xW9\nuser: ann",
        "name: API_KEY\nvalue: Zq7xW9",
        "CREATE USER ann\nIDENTIFIED BY 'Zq7xW9'",
        "cd /srv\nmysqldump -pZq7xW9\tBearer Zq7xW9",
        'token:\n  "Zq7=xW9"',
        json.dumps({"password": 'Zq7"xW9'}),
        json.dumps({"password": "Zq7\\", "token": "xW9"}),
        "token=Zq7\n{'password': 'a xW9'}",
        "redis://:Zq7@xW9…",
        "redis://:Zq7xW9…, and more",
        "https://Zq7xW9…",
        "sqlplus scott/Zq7xW9…",
    ],
)
def test_escapes_and_cuts_uncover_no_secret(text, escape):
    assert not re.search("Zq|xW", mask(escape(text)))


def test_a_token_in_the_place_of_a_user_or_a_query_is_hidden():
    token = "Zq7xW9" * 4
    assert mask(f"https://{token}@git.test/a?{token}") == "https://***@git.test/a?***"


# Joined here, so that no scanner takes this file for a leak.
BODY = "Zq7xW9" * 7
KNOWN_TOKENS = [
    *[("sk" + "_live_", BODY), ("rk" + "_test_", BODY), ("wh" + "sec_", BODY)],
    *[("gh" + "p_", BODY), ("gh" + "s_", BODY), ("github" + "_pat_", f"11_{BODY}")],
    *[("gl" + "pat-", BODY), ("xo" + "xb-", f"12-34-{BODY}"), ("s" + "k-", f"proj-{BODY}")],
    *[("AK" + "IA", "ZQ7XW9AB" * 2), ("AI" + "za", BODY), ("ya" + "29.", BODY)],
    *[("h" + "f_", BODY), ("np" + "m_", BODY), ("py" + "pi-", BODY)],
    *[("S" + "G.", f"{BODY}.{BODY}"), ("hv" + "s.", BODY)],
    *[("https://hooks.slack.com" + "/services/", f"T0/B0/{BODY}")],
    *[("https://api.telegram.org" + "/bot", f"12345:{BODY}")],
    *[("", f"ey{'J'}{BODY}.ey{'J'}{BODY}.{BODY}"), ("", f"ey{'J'}{BODY}..{BODY}.{BODY}.{BODY}")],
]


@pytest.mark.parametrize("around", ["{}", "bad {}. Retry", "KeyError('{}')", r"a\n{}\n", "a%20{}"])
@pytest.mark.parametrize(("prefix", "body"), KNOWN_TOKENS, ids=range(len(KNOWN_TOKENS)))
def test_a_token_of_a_known_shape_is_hidden_wherever_it_stands(prefix, body, around):
    assert mask(around.format(prefix + body)) == around.format(prefix + "***")
    for length in range(4, len(body)):
        assert not re.search("(?i)zq|xw", mask(prefix + body[:length] + "…"))


def test_the_standard_librarys_error_messages_are_left_alone():
    messages = set()
    for file in Path(traceback.__file__).parent.glob("*.py"):
        messages.update(
            re.findall(r"""(?:Error|Exception)\(['"](.+)['"]""", file.read_text("utf-8"))
        )
    assert len(messages) > 500
    assert [text for text in messages if mask(text) != text] == []


def test_the_source_lines_of_a_real_traceback_are_kept():
    def connect(dsn, password, token):
        raise OSError("refused")

    def start(password, token: str):
        return connect("host=db password=" + password, password=password, token=token.strip())

    try:
        start("a", "b")
    except OSError:
        text = traceback.format_exc()
    assert mask(text) == text


def test_the_errors_of_real_libraries():
    secret = "Zq7xW9"
    request = httpx.Request("GET", f"https://me:{secret}@a.test/?k={secret}")
    with pytest.raises(httpx.HTTPStatusError) as raised:
        httpx.Response(401, request=request).raise_for_status()
    command = ["psql", f"password='{secret} {secret}' host=\"a\"", f"postgres://me:{secret}@db"]
    basic = b64encode(f"me:{secret}".encode()).decode()
    for shown in raised.value, subprocess.CalledProcessError(1, command), f"got Basic {basic}":
        for text in str(shown), repr(shown), json.dumps(str(shown)):
            assert not re.search(f"{secret}|{basic}", mask(text))


PIECES = [
    *"'\"\\ \n=:,;&?@/#-()[]{}<>*…xZ7",
    *["token", "password", "Authorization", "Bearer ", "Basic ", "a://", "--", "***", "None"],
    *["mysql -p", "curl -u ", 'File "a"\n  ', "Zq7xW9" * 3, "-----BEGIN PRIVATE KEY-----"],
    *["Token ", "Cookie", "A_KEY", ";Pwd=", "'/a?b=", "&c=", "\n  input_value=", ":\\/\\/"],
    *["eyJ", "sk-", ".", "bad ", "cannot get ", "oracle ", "the "],
    *["%3A%2F%2F", "%3F", "%3D", "%40", "%25", "IDENTIFIED BY ", "$$", "name=", " value=", "|\n "],
]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join) | st.text())
def test_masking_twice_changes_nothing(text):
    for masker in Masker(), Masker([r"Z\S+", r"x."]):
        masked = masker.mask(text)
        assert masker.mask(masked) == masked


def cost(text):
    """The thread's own processor time, which other work on the machine does not add to."""
    times = []
    for _ in range(3):
        unseen = f"{text}{time.monotonic_ns()}"  # A text that comes again is not searched again.
        began = time.thread_time()
        mask(unseen)
        times.append(time.thread_time() - began)
    return min(times)


@pytest.mark.parametrize("start", ["", "token='", "token=[", "a://b:", "a?", 'File "a"\n  '])
@pytest.mark.parametrize(
    "piece",
    [
        *"a \\'\"@:?(\n-",
        *["token", "token=", "token = f(", "token='\n", "token=[", "--token ", "token: is ", "a:b"],
        *["a://", "a://b:", "a?b=", "Bearer ", "Bearer%20", "mysql -p", "curl -u ", "=a:b@", ";a"],
        *['File "a"\n', "-----BEGIN PRIVATE KEY-----", '"token=" ', ",a:1", "\nmysql -p("],
        *["a?b= ", " &a=", "a?& ", "'/a?b= ", "={", "a/b", " a/b@", ":\\/\\/", ";Pwd=", "A_KEY"],
        *["cookie: a; ", "token\n  input_value=", "input\\n  ", "'loc': (input)", "'token "],
        *[
            "token:\n",
            "token:\n ",
            "token: |\n ",
            "%3Fa%3D",
            "a%253D ",
            "IDENTIFIED BY ",
            "sqlcmd -P",
        ],
        *[
            "-eyJ",
            "eyJa.",
            "sk-",
            "-sk-a",
            " ghp_",
            "login ",
            "<token> ",
            "bearer a ",
            "basic A1b ",
        ],
        *["cannot get token: ", "bad token: '", " oracle a/b@c", " dsn=a/b@c", "first_pass="],
        *["identified by (", "password $a$", "name=token ", "value=(", "value=a ", "password '"],
    ],
)
def test_time_grows_in_step_with_length(start, piece):
    short, long = (start + piece * (size // len(piece)) + " token@?-" for size in (1_000, 16_000))
    assert cost(long) < 16 * 5 * cost(short)  # Were it quadratic, the factor would be 256.


@pytest.mark.parametrize(
    "redact", [r"sk_\w+", re.compile(r"SK_\w+", re.I), [r"sk_\w+"], iter(["sk_a", r"\Ba?1"])]
)
def test_patterns_of_your_own_add_to_the_rules(redact):
    assert Masker(redact).mask("sk_a1 and token=x") == "*** and token=***"


def test_a_group_named_secret_keeps_the_rest_of_the_match():
    assert Masker(r"/bot(?P<secret>[^/]+)").mask("/bot1:a/send") == "/bot***/send"
    assert Masker(r"pin (?P<secret>.{4})").mask("pin 1234 is wrong") == "pin *** is wrong"


@pytest.mark.parametrize(
    ("redact", "advice"),
    [
        ("Zq7(", r"re\.escape"),
        ([""], "empty text"),
        (r"\d*", "empty text"),
        (b"a", "for text"),
        ([re.compile(b"a")], "for text"),
        ([None], "for text"),
        (True, "for text"),
    ],
)
def test_a_bad_pattern_is_refused(redact, advice):
    with pytest.raises(ConfigError, match=advice) as raised:
        Masker(redact)
    assert "Zq7" not in str(raised.value)


def test_data_is_masked_by_key_and_by_value_and_the_original_is_untouched():
    class Broken:
        def __repr__(self):
            raise RuntimeError

    kept = object()
    data = {
        "password": 1234,
        "token": None,
        "max_tokens": 100,
        "credentials": {"id": "a", "days": 3},
        "command": ["tool", "--token", "a", "b"],
        "headers": [(b"cookie", b"a")],
        "url": httpx.URL("https://a.test/?k=a"),
        "others": [kept, Broken()],
        "env": [{"Value": 7, "Name": "DB_PASSWORD"}, {"name": "user", "value": "a", None: 1}],
    }
    data["self"] = data
    assert Masker().mask_data(data) == {
        "password": "***",
        "token": None,
        "max_tokens": 100,
        "credentials": {"id": "***", "days": 3},
        "command": ["tool", "--token", "***", "b"],
        "headers": [(b"cookie", "***")],
        "url": "URL('https://a.test/?k=***')",
        "others": [kept, "<unprintable Broken>"],
        "env": [{"Value": "***", "Name": "DB_PASSWORD"}, {"name": "user", "value": "a", None: 1}],
        "self": "...",
    }
    assert data["password"] == 1234


@pytest.mark.parametrize("password", ["12#Zq7xW9", "12?Zq7xW9", "a@b?Zq7xW9"])
def test_a_password_that_begins_like_the_rest_of_a_url_is_known_by_its_at_sign(password):
    assert mask(f"postgresql://app:{password}@db/x?u=me@db") == "postgresql://app:***@db/x?u=***"


def test_a_text_that_comes_again_is_masked_by_the_patterns_of_now_and_of_this_masker():
    text = "acme_42 password=hunter2"
    masker = Masker()
    assert masker.mask(text) == "acme_42 password=***"
    masker.include(Masker(r"acme_\d+"))
    assert masker.mask(text) == "*** password=***"
    assert mask(text) == "acme_42 password=***"


def test_a_text_with_an_equality_of_its_own_is_masked():
    class Caseless(str):
        __hash__ = None

        def __eq__(self, other):
            return self.lower() == other.lower()

    assert mask(Caseless("password=hunter2")) == "password=***"
