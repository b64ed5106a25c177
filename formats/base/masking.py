"""Masks passwords and tokens in commands and arguments, before they are stored. It loads no array library."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from urllib.parse import quote, unquote

HIDDEN = "HIDDEN"
TOKEN_VARIABLE = "TIMELOOM_TOKEN"
UNMISTAKABLE = 12  # A shorter token may be part of another word by chance.

_DEEPEST_QUOTING = 6
_remembered: set[str] = set()

# These match a name's parts, in lower case and joined by single spaces.
_KEY_KINDS = "api|secret|access|private|licen[cs]e|account|encryption|signing|master|auth|app|subscription"
_SECRET = rf"\w*(?:password|passwd|passphrase|secret)|\w*(?:{_KEY_KINDS}) ?key"
_SECRET_ANYWHERE = re.compile(rf"\b(?:{_SECRET})\b")
_SECRET_AT_END = re.compile(
    r"\b(?:\w*token|(?:store|key|require|ssh|db)?pass|\w*pwd|(?:root|bind)?pw|(?:redis ?cli|master)?auth"
    r"|authorization|bearer|cookie|credentials?|creds|psk|jwt|pat|sig|signature|passcode)(?: \d+)?$"
)
_ORDINARY = re.compile(
    r"^(?:no|ask|use|skip|with|without|show|prompt|enable|disable|allow|print|check|verify)\b"
    r"|\b(?:eos|bos|pad|unk|sep|cls|mask|max|min|per|start|stop|end|first|last|next|special) token$"
    r"|\b(?:one|two|single|multi|first|second|last|low|high|band|render|run|must) pass$"
    r"|\b(?:files?|path|dir|env|stdin|fd|cmd|command|name|id|length|len|size|count|type|url|policy|prompt"
    r"|store|mode|timeout|ttl|limit|budget)$"
)
_ORDINARY_KEY = re.compile(r"\b(?:sort|partition|primary|foreign|cache|public|hot|group|join) key$")
_NAME_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
_NO_SECRET = re.compile(r"|\$|\$\{\w+\}|\$[A-Z_][A-Z0-9_]*|(?i:true|false|yes|no|none|null|on|off)")
_RANDOM = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])[\w+=-]{16,}")

_NAME = r"[\w.-]{1,128}"
_SCHEME = r"(?i:bearer|basic|token|digest|negotiate|ntlm|apikey)"
_ASSIGNMENT = re.compile(rf"((?:[/-]\w+:)?{_NAME})=(.*)", re.S)
_HEADER = re.compile(rf"(-H|--?[\w-]{{1,40}}=|)({_NAME}):(\s*(?:{_SCHEME}\s+)?)(.*)", re.S)
_NAMED = re.compile(rf"""(?<![\w.-])({_NAME})(?:\\?["']\s*[:=]\s*|\s*=\s*|:\s+)(?:{_SCHEME}\s+)?""")
_VALUE = re.compile(r"""\\"(.*?)\\"|"((?:\\.|[^"\\])*)"|'([^']*)'|\{([^{}":]*)\}|["']?([^\s&;"'{]*)""")
# In each of these the one group is the secret.
_CREDENTIALS = [
    re.compile(pattern)
    for pattern in (
        r"://[^\s/:]*:(?![0-9]{1,5}[/?])([^\s@]{0,512}(?:@[^\s/@?]{0,512})*)@",
        r"://([\w-]{20,})(?::[\w-]*)?@",
        r"(?<![\w.-])[\w.-]+:([^\s/]\S{0,512})@(?:tcp|unix)\(",
        r"jdbc:oracle:\w+:\w+/(\S+)@",
        r"^pass:(.+)",
        r"(?i)\b(?:identified by|password) '([^']+)'",
        r"\bBearer ([\w.~+/=-]{8,})",
        r"hooks\.slack\.com/services/([\w/]+)",
        r"(?<![\w-])((?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|sk-|[sr]k_live_|hf_|AIza)"
        r"(?=[\w-]{0,200}[A-Z])[\w-]{24,}|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+)",
    )
]

# Short options mean a password only to some programs. These match an option and its value joined by a NUL.
_OPTIONS_OF = [
    (re.compile(programs), re.compile(option, re.S))
    for programs, option in {
        r"mysql\w*|mariadb[\w-]*|7z[ar]?|(?:un)?rar": r"-p([^\0]+)",
        r"curl": r"(?:-[a-zA-Z]*[uU]\0?|--(?:proxy-)?user[\0=])[^:\0]*:([^\0]+)",
        r"https?|xh": r"-a\0[^:]*:(.+)",
        r"sshpass|mongo\w*|login|cqlsh|rabbitmqadmin": r"-p\0?([^\0]+)",
        r"(?:redis|valkey)-\w+": r"-a\0(.+)",
        r"sqlcmd|bcp|(?:un)?zip|mosquitto_\w+|ipmitool": r"-P\0?([^\0]+)",
        r"ldap\w+": r"-w\0?([^\0]+)",
        r"openssl": r"-[kK]\0(.+)",
        r"smbclient|rpcclient": r"(?:-U\0?|--user[\0=])[^%\0]*%([^\0]+)",
        r"sqlplus|expdp|impdp|rman": r"\w+/([^@\0]+)(?:@[^\0]*)?",
    }.items()
]
_SCRIPT = re.compile(r"""(?![\[{]+\s*["'])\S*\s""")  # Several words, unless they are JSON.
_RUNS_SCRIPT = re.compile(r"-[a-z]*c|--command|eval")
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s;&|()<>`])+|[;&|\n]""", re.S)
_QUOTED = re.compile(r"""'([^']*)'|"((?:\\.|[^"\\])*)"|\\(.)""", re.S)
# In lower case. Whatever is taken for a secret has one of these words in its name, or one of these shapes.
_HINTS_IN_NAMES = "pass pw secret key token auth bearer cookie cred psk jwt pat sig"
_HINTS_IN_SHAPES = r"@ bearer\s password\s identified slack gh[pousr]_ github_ glpat- xox sk-[\w-]{24}"
_HINTS = [
    # The name ends as a key of the JSON object, or as one within a text.
    *(rf"""{word}[^"\\=:&/]*+(?:(":")|(?:\\+"\s*|\\[nrt]\s*)?[:=])""" for word in _HINTS_IN_NAMES.split()),
    *f"{_HINTS_IN_SHAPES} k_live_ hf_ aiza a[ks]ia eyj".split(),
]
_ANY_SECRET = "Any0secret0is0like0this"
_LONG_WORD = re.compile(rb'[^"]{16}')  # As _RANDOM needs.
URL_TOKEN = re.compile(r"(?<=[?&]token=)[^&#\s'\"]+")


def remember(tokens: Iterable[str]) -> None:
    """From now on this process masks these wherever they stand."""
    _remembered.update(filter(None, tokens))


def known_tokens() -> set[str]:
    return (_remembered | {os.environ.get(TOKEN_VARIABLE, "").strip()}) - {""}


def without_tokens(text: str, tokens: set[str]) -> str:
    encoded = {quote(token, safe="", errors="replace") for token in tokens}
    for token in sorted(tokens | encoded, key=len, reverse=True):
        if len(token) >= UNMISTAKABLE:
            text = text.replace(token, HIDDEN)
        elif token in text:
            text = re.sub(rf"(?<![^\s='\"]){re.escape(token)}(?![^\s&#'\"])", HIDDEN, text)
    return text


def _is_secret(name: str, value: str) -> bool:
    parts = " ".join(_NAME_PART.findall(re.sub("^-[DP](?=[a-z])", "", name))).lower()
    if _NO_SECRET.fullmatch(value) or _ORDINARY.search(parts):
        return False
    if _SECRET_ANYWHERE.search(parts) or (name.isupper() and "token" in parts.split()):
        return True
    if _SECRET_AT_END.search(parts):
        if parts in ("pwd", "oldpwd"):
            return not value.startswith("/")
        if parts in ("sig", "signature", "pat"):
            return len(value) >= UNMISTAKABLE
        return not (parts == "pass" and len(value) == 1)  # An encoder's first or second.
    if parts.rpartition(" ")[2] == "key" and not _ORDINARY_KEY.search(parts):
        return bool(_RANDOM.fullmatch(value)) or (name.isupper() and "_" in name and value[0] not in "/.~")
    return False


def _hiding(text: str, spans: Iterable[tuple[int, int]]) -> str:
    pieces, done = [], 0
    for start, end in sorted(spans):
        if done <= start < end and not _NO_SECRET.fullmatch(text, start, end):
            pieces += [text[done:start], HIDDEN]
            done = end
        elif start < done:
            done = max(done, end)
    return "".join(pieces) + text[done:]


def _inner_secrets(word: str) -> Iterator[tuple[int, int]]:
    """Those of URLs, connection strings, JSON and the like."""
    for pattern in _CREDENTIALS:
        yield from (found.span(1) for found in pattern.finditer(word))
    for name in _NAMED.finditer(word):
        value = _VALUE.match(word, name.end(), name.end() + 8192)
        if value and value.lastindex and _is_secret(name[1], value[value.lastindex]):
            yield value.span(value.lastindex)


def _whole_secret(word: str, before: Sequence[str], options: Iterable[re.Pattern[str]]) -> tuple[int, int]:
    """The span of a value that is a secret as a whole, or an empty one. `before` has the last two words."""
    earlier, previous = before
    for option in options:
        if found := option.fullmatch(word):
            return found.span(1)
        if (found := option.fullmatch(f"{previous}\0{word}")) and found.start(1) > len(previous):
            return found.start(1) - len(previous) - 1, len(word)
    if not re.fullmatch(r"--[a-z][\w-]*(?:=.*)?|-\w", word):
        # A command line that was split at its spaces has a header in several words.
        if re.fullmatch(_SCHEME, previous) and earlier.endswith(":"):
            previous = earlier
        named = previous.startswith("-") or previous.endswith(":") or earlier == "set"
        name = previous.lstrip("'\"").removesuffix(":")
        scheme = previous.endswith(":") and re.fullmatch(_SCHEME, word)
        if named and not scheme and re.fullmatch(_NAME, name) and _is_secret(name, word):
            return 0, len(word)
    if (found := _ASSIGNMENT.fullmatch(word)) and _is_secret(found[1], found[2]):
        return found.span(2)
    if (found := _HEADER.fullmatch(word)) and _is_secret(found[2], found[4]):
        is_header = found[1] or found[3] or "-" in found[2] or previous in ("-H", "--header")
        return found.span(4) if is_header or found[2].lower() == "authorization" else (0, 0)
    return 0, 0


def _masked_words(words: Sequence[str], depth: int) -> Iterator[str]:
    before = ["", ""]
    options: set[re.Pattern[str]] = set()
    for word in words:
        if depth and word in ";&|\n":
            options.clear()
        script = depth < _DEEPEST_QUOTING and _SCRIPT.match(word)
        start, end = _whole_secret(word, before, sorted(options, key=lambda option: option.pattern))
        if start < end and not (script and _RUNS_SCRIPT.fullmatch(before[1])):
            masked = _hiding(word, [(start, end)])
        else:
            masked = _masked_script(word, depth + 1) if script else word
        yield _hiding(masked, _inner_secrets(masked))
        program = word.rpartition("/")[2]
        if before == ["-p", HIDDEN] and not word.startswith("-"):
            options.clear()  # What sshpass runs has a -p of its own.
        options.update(option for programs, option in _OPTIONS_OF if programs.fullmatch(program))
        before = [before[1], word if start == end else HIDDEN]


def _unquoted(word: str) -> str:
    return _QUOTED.sub(
        lambda found: found[1] or found[3] or re.sub(r'\\(["\\])', r"\1", found[2] or ""), word
    )


def _masked_script(text: str, depth: int) -> str:
    """Only the words that hold a secret are rewritten."""
    words = list(map(_unquoted, _SHELL_WORD.findall(text)))
    pairs = zip(words, _masked_words(words, depth), strict=True)

    def rewritten(found: re.Match[str]) -> str:
        word, masked = next(pairs)
        if word == masked:
            return found[0]
        return masked if word == found[0] else shlex.quote(masked)

    return _SHELL_WORD.sub(rewritten, text)


def masked_command(words: Sequence[str]) -> list[str]:
    """A command line as it may be kept, with HIDDEN for each secret."""
    tokens = known_tokens()
    for word in words:  # A server's token that one word gives away is masked in the others too.
        tokens.update(unquote(token) for token in URL_TOKEN.findall(word) if len(token) >= UNMISTAKABLE)
        tokens.update(re.findall(rf"\b{TOKEN_VARIABLE}=['\"]?([^\s'\";]+)", word))
    return [without_tokens(word, tokens) for word in _masked_words(words, 0)]


def masked_text(text: str) -> str:
    """The same for a line of the shell, or other text that may quote one."""
    return masked_command(["-c", text])[1]


def _masked_value(name: str, value: object, tokens: set[str]) -> object:
    if not isinstance(value, str):
        return value
    return (
        HIDDEN if _is_secret(name, value) else without_tokens(_hiding(value, _inner_secrets(value)), tokens)
    )


@lru_cache(1024)
def _may_be_secret(name: bytes) -> bool:
    return _is_secret(name.decode(errors="replace"), _ANY_SECRET)


def _suspect_places(lines: bytes, tokens: set[str]) -> Iterator[int]:
    lowered = lines.lower()
    for hint in [*map(str.encode, _HINTS), *(re.escape(os.fsencode(token).lower()) for token in tokens)]:
        for found in re.finditer(hint, lowered):
            if found.lastindex:
                name = lines[lines.rfind(b'"', 0, found.start()) + 1 : found.start(1)]
                brief = name == b"key" and not _LONG_WORD.match(lines, found.end())
                if brief or not _may_be_secret(name):
                    continue
            yield found.start()


def masked_objects(lines: str) -> list[str]:
    """The same for compact JSON objects of plain values, each on a line. Few of them need to be parsed."""
    tokens, objects, data = known_tokens(), lines.split("\n")[:-1], lines.encode()
    index = done = 0
    suspects = set()
    for place in sorted(_suspect_places(data, tokens)):
        index, done = index + data.count(b"\n", done, place), place
        suspects.add(index)
    for index in suspects:
        masked = {
            name: _masked_value(name, value, tokens) for name, value in json.loads(objects[index]).items()
        }
        objects[index] = json.dumps(masked, ensure_ascii=False, separators=(",", ":"))
    return objects
