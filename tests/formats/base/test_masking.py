"""Secrets on a command line are masked, and nothing else is."""

import random
import shlex

import pytest

from timeloom.formats.base.masking import masked_command, masked_text

# Each § is a secret.
SECRET = [
    "app --password=§ in.txt",
    "app --api-key § in.txt",
    "app --apiKey=§ --client-secret § -token § --auth-token=§",
    "env DB_PASSWORD=§ PGPASSWORD=§ MYSQL_PWD=§ GITHUB_TOKEN=§ AWS_SECRET_ACCESS_KEY=§ OPENAI_KEY=§ app",
    "env SECRET_KEY_BASE=§ DB_PASS=§ app",
    "java -Ddb.password=§ -Dtoken=§ -Djavax.net.ssl.keyStorePassword=§ -jar app.jar",
    "keytool -storepass § -list",
    "/usr/bin/mysql -u root -p§ -P3306 shop",
    "curl -u ann:§ https://example.org/",
    "curl -sSu ann:§ --proxy-user=bob:§ -uann:§",
    "curl -H 'Authorization: Bearer §' -H 'X-Api-Key: §' -H 'Accept: text/html'",
    "curl -H Authorization: Basic § -v",
    "wget '--header=Authorization: token §' '--header=Cookie: §'",
    """curl -d '{"user": "ann", "password": "§"}' -d 'user=ann&password=§&next=1'""",
    "psql postgres://ann:§@db:5432/shop redis://:§@cache",
    "app '--url=https://example.org/?a=1&access_token=§&b=2'",
    "app 'Server=db;User Id=ann;Password=§;Database=shop' 'host=db password=§ user=ann'",
    "app 'ann:§@tcp(db:3306)/shop' jdbc:oracle:thin:ann/§@db",
    "docker run -e POSTGRES_PASSWORD=§ --env=API_TOKEN=§ -p 80:80 image",
    "docker login -u ann -p § registry",
    "sshpass -p § ssh -p 22 host",
    "redis-cli -a § ping",
    "openssl enc -k § -passin pass:§",
    "aws configure set aws_secret_access_key §",
    "git -c 'http.extraHeader=Authorization: Bearer §' fetch",
]
ORDINARY = [
    "train --tokenizer bert --max-tokens 5 --max_new_tokens=20 --eos-token end --token-budget 9",
    "env TOKENIZERS_PARALLELISM=1 MAX_TOKENS=5 PWD=/tmp SSH_AUTH_SOCK=/run/agent SORT_KEY=name app",
    "app --password-file pw.txt --token-file t --no-password host --password-stdin in --secret-name db",
    "sort --key=2 -k 3 --key server.pem --keyboard us --author ann --passes 3 --bypass cache",
    "ffmpeg -pass 1 -i in.mp4",
    "mkdir -p a/b",
    "gcc -pthread -pedantic -DTOKEN_COUNT=5 token.c password.c -o auth",
    "mysql -p shop -P 3306",
    "docker run -u 1000:1000 -p 80:80 token:latest",
    "git clone ssh://git@example.org:22/a.git https://example.org:8080/a@b git@example.org:a/b",
    "grep password /etc/passwd",
    "uvicorn auth:app --use-auth true --auth=none",
    """sh -c 'mysql shop; cp -pr a b; app --token "$TOKEN" && echo "it'"'"'s  done"'""",
]


def in_shells(line):
    """The command itself, and inside one and two shells."""
    once = ["sh", "-c", f"cd /tmp && {line} | wc"]
    return shlex.split(line), once, ["ssh", "host", shlex.join(once)]


@pytest.mark.parametrize("line", SECRET)
@pytest.mark.parametrize("secret", ["fake-pw-1", "x9", "f@ke.pw/+2="])
def test_a_secret_is_masked_and_the_rest_stays(line, secret):
    if "@" in secret and "§@" in line:
        secret = "f@ke.pw"
    plain, *scripts = in_shells(line.replace("§", secret))
    assert masked_command(plain) == shlex.split(line.replace("§", "HIDDEN"))
    for words in scripts:
        masked = masked_command(words)
        assert secret not in str(masked) and masked[2].count("HIDDEN") == line.count("§")
        assert "| wc" in masked[2] and masked_command(masked) == masked


@pytest.mark.parametrize("line", ORDINARY)
def test_ordinary_arguments_stay_as_they_are(line):
    for words in in_shells(line):
        assert masked_command(words) == words


def test_a_secret_with_spaces_is_masked_whole_and_a_script_keeps_its_command():
    assert masked_command(["env", "PASSWORD=a b", "--secret", "c d"])[1::2] == ["PASSWORD=HIDDEN", "HIDDEN"]
    assert masked_text("PASSWORD='a b' app --secret \"c d\" in") == "PASSWORD=HIDDEN app --secret HIDDEN in"


def test_any_words_keep_their_number_and_lose_a_password_that_follows_them():
    chance = random.Random(1)
    pieces = [*"'\"\\ =:;&@/{}$\n\0\udcff", "-p", "-c", "://", "token", "mysql", "curl", "Bearer", "a"]
    for _ in range(1000):
        words = ["".join(chance.choices(pieces, k=chance.randrange(9))) for _ in range(chance.randrange(5))]
        masked = masked_command([*words, "--password=fake-pw-1"])
        assert len(masked) == len(words) + 1 and "fake-pw-1" not in masked[-1]
