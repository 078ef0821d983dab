"""Whether a value is written like a person's name or login. It decides where a field's name does not."""

import re

from sealtrail.privacy.finders.patterns import lazy_pattern
from sealtrail.privacy.finders.vocabulary import word_set

_UPPER, _LOWER = "A-ZÀ-ÖØ-ÞĀ-žΑ-ΩА-Я", "a-zß-öø-ÿĀ-žά-ωа-я\u1e00-\u1eff"
_WORD = rf"[{_UPPER}](?:[{_UPPER}{_LOWER}'\u2019-]{{1,30}}+|\.)?(?![\w(\[])"
_PARTICLE = "(?:van|von|de[lrn]?|d[aiou]s?|l[ae]|bin|al|el|ter) "
_TITLE = r"(?:(?:Mr|Mrs|Ms|Dr|Prof)\. )?"
_JAPANESE = r"[\u3005\u3041-\u30ff\u3400-\u9fff\uac00-\ud7a3\uff66-\uff9f-]"
# In running text a name ends before the next label, as in "Name: Ann Lee Age: 31".
WRITTEN_NAME = (
    rf"{_TITLE}{_WORD}(?: (?:{_PARTICLE}){{0,2}}{_WORD}(?!:)){{0,4}}"
    rf"|{_JAPANESE}{{1,12}}?(?: {_JAPANESE}{{1,12}}?)?(?=です|でした|と申|といい| ?さん| ?様|(?!{_JAPANESE}"
    rf"| {_JAPANESE}++(?!:)))"
)
# "Lee, Ann" must end its line, or the second word may be something else.
SURNAME_FIRST = rf"""{_WORD}, {_WORD}(?: {_WORD})?(?=[\r\n"]|\Z)"""
_NAME = lazy_pattern(rf"{_TITLE}{_WORD}(?:,? (?:{_PARTICLE}){{0,2}}{_WORD}){{0,4}}")
_JAPANESE_NAME = lazy_pattern(
    rf"{_JAPANESE}{{1,8}}[ \u30fb]{_JAPANESE}{{1,8}}|[\u3005\u3041-\u3096\u3400-\u9fff\uac00-\ud7a3]{{2,7}}"
)
_LOGIN = lazy_pattern(
    r"[A-Za-z]{1,20}(?:[._ -][A-Za-z]{1,20}){1,2}[._-]?\d{0,8}|[A-Za-z]{1,20}[._-]?\d{2,12}"
)


# Accounts, groups and things that are named as people are, and the words that open a reply.
_NOT_PEOPLE = word_set("""
    account admin administrator agent all anonymous any api app application assistant bot build ci
    client corp customer daemon data db default deploy dev ec2 everyone general git guest inc llc ltd me
    name nobody none null object only operator ops optional plan postgres prod read readonly robot root
    runner sa self service string support svc system team test the true false ubuntu unknown user users
    web worker www you hello hi hey thanks thank yes ok okay please sorry hotel inn cafe restaurant store
    shop bank church school university hospital street avenue
""")
_GIVEN_NAMES = word_set("""
    aaron aarav abdul abigail adam ahmed aisha akira alan albert alejandro alex alexander alexandra ali
    alice amanda amelia amir amit amy ana andrea andrew angela anil ann anna anne anthony antonio anya
    arjun arthur ashley ava barbara ben benjamin beth betty bill bob brandon brenda brian bruce carl
    carlos carmen carol caroline catherine charles charlie charlotte chen chloe chris christina
    christine christopher claire claudia cynthia daiki dan daniel david deborah deepak dennis diana
    diane diego dmitri donald donna dora dorothy douglas edward elena elizabeth ella emily emma eric
    erik ethan eva eve evelyn fatima fernando francesca francisco frank gabriel gary george giovanni
    giulia grace gregory hana hanako hannah hans harper harry hassan heather helen henry hiroshi hugo
    ian ibrahim igor ingrid isabel isabella ivan jack jacob james jan jane janet jason javier jean jeff
    jeffrey jennifer jeremy jessica jim joan joe johann john jonathan jorge jose josé joseph joshua juan
    judith julia julie justin karen kate katherine kathleen keith kelly ken kenji kenneth kevin kim
    kimberly kwame larry lars laura lauren lei leila leo liam linda lisa luca lucas lucy luis marco
    margaret maria maría marie mario mark marta martha martin mary mason matthew megan mei melissa mia
    michael michelle miguel mike mohamed mohammed muhammad nancy natalia nathan nicholas nicole nina
    noah olga oliver olivia omar oscar pablo pamela patricia patrick paul pedro peter philip pierre
    priya rachel rahul raj ravi raymond rebecca richard robert roberto roger ronald rosa ruth ryan
    sakura sam samantha samuel sandra sanjay sara sarah scott sean sergei sharon simon sofia sophia
    sophie stephanie stephen steve steven susan takashi taro teresa thomas tim timothy tom tyler victor
    victoria vincent walter wei william yara yuki yusuf zoe
""")
_JAPANESE_SURNAMES = tuple(
    word_set("""
    佐藤 鈴木 高橋 田中 伊藤 渡辺 渡邊 山本 中村 小林 加藤 吉田 山田 佐々木 山口 松本 井上 木村
    斎藤 斉藤 清水 山崎 池田 橋本 阿部 石川 山下 中島 石井 小川 前田 岡田 長谷川 藤田 後藤 近藤
    村上 遠藤 青木 坂本 福田 太田 西村 藤井 金子 岡本 藤原 中野 三浦 原田 中川 松田 竹内 小野
    田村 中山 和田 石田 森田 上田 内田 柴田 酒井 宮崎 横山 高木
""")
)


def is_written_like_a_name(value: str) -> bool:
    return bool(_NAME.fullmatch(value) or _JAPANESE_NAME.fullmatch(value)) and not _names_a_thing(value)


def is_personal_login(value: str) -> bool:
    """`mia_li_3668` and `ann.lee` are. `root`, `robot7` and `deploy-bot` are not."""
    return _LOGIN.fullmatch(value) is not None and not _names_a_thing(value)


def is_common_name(value: str) -> bool:
    """A full name that starts with a widespread name. It needs no other sign that a person is meant."""
    if not is_written_like_a_name(value):
        return False
    first, _, rest = value.partition(" ")
    is_full = bool(rest) and rest.count(" ") < 2 and first.lower() in _GIVEN_NAMES
    return is_full or value.startswith(("Mr.", "Mrs.", "Ms.", "Dr.", *_JAPANESE_SURNAMES))


def _names_a_thing(value: str) -> bool:
    return not _NOT_PEOPLE.isdisjoint(re.findall(r"ec2|[a-z]+", value.lower()))
