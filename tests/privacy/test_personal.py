"""Personal data under a telling name, with no policy."""

import json
import re

import pytest

from sealtrail.privacy.finders.personal import identifiers_typed
from sealtrail.privacy.finders.scanner import Scanner
from sealtrail.privacy.redactor import Redactor

REDACTOR = Redactor()

# In each text, «kind|value» must become [kind].
OBJECTS = [
    '{"bank": {"number": "«account|0123498765»", "name": "Acme"}, "uid": "«user_id|zed_q_77»"}',
    '{"author": "«name|Tove Ek»", "owner": "Acme", "name": "Grace Hotel"}',
    '{"customer": {"items": [{"name": "Desk Lamp"}]}}',
    '{"firstName": "«name|zed»", "Last Name": "«name|Quill»", "DOB": "«birth_date|2 Jan 1990»", '
    '"seat": "3A"}',
    '{"ssn": "«national_id|019-09-9999»", "Passport No.": "«passport|TK1234567»", "tax_id": '
    '"«national_id|12-345»"}',
    '{"customerId": "«user_id|C77»", "payment_method_id": "«payment|pm_1043»", "acct_no": "«account|00123»"}',
    '{"billingAddress": {"line1": "«address|1 Elm»", "city": "«address|Oslo»"}, "city": "Paris"}',
    '{"street": "«address|Elm 1»", "city": "«address|Oslo»", "zip": "«address|0150»", "size": "L"}',
    '{"passengers": [{"name": "«name|Zed Quill»"}], "items": [{"name": "Desk Lamp"}]}',
    '{"name": "«name|Zed Quill»", "age": "31"}',
    '[{"name": "«name|Ann Lee»"}, {"name": {"first": "«name|Zed»"}}]',
    '{"customer": {"id": "«user_id|77123»", "tier": "Gold"}, "id": "77124"}',
    '{"payment_methods": {"«payment|wallet_5449»": {"id": "«payment|wallet_5449»", "amount": "250"}}}',
    '{"sender": "«name|Dora»", "recipient": "general", "username": "«user_id|zed.quill»", "user": "root"}',
    '[{"field": "date_of_birth", "value": "«birth_date|1990-01-02»"}]',
    '[["id", "surname", "plan"], ["1", "«name|Quill»", "Gold"]]',
    '{"氏名": "«name|山田 太郎»", "お届け先住所": "«address|東京都港区芝1-2-3»", "商品名": "机"}',
    '{"生年月日": "«birth_date|平成2年1月2日»", "顧客ID": "«user_id|C-1001»", "口座番号": '
    '"«account|1234567»"}',
    '{"Last_Name__c": "«name|Quill»", "surname": {"S": "«name|Quill»"}, "next_of_kin": "«name|Zed»"}',
    '{"first": "«name|Zed»", "last": "«name|Quill»", "age": "31", "customer": "«user_id|cus_Nf83hQp0Zm»"}',
]
TEXTS = [
    "From: «name|Tove Ek» <«email|te@example.com»>, Support Team <«email|help@example.com»>",
    "| Name | «name|Zed Quill» |\n| DOB | «birth_date|1990-01-02» |\n| Plan | Gold |",
    "-[ RECORD 1 ]---\nlast_name | «name|Quill»\nplan      | Gold",
    "<tr><th>Last name</th><td>«name|Quill»</td></tr>",
    "   id first_name  plan\n0   1     «name|Zed»  Gold",
    "ID   SURNAME   PLAN\n7    «name|Quill»     Gold",
    "Ship to:\n«address|Zed Quill\n12 Elm St\nSpringfield, IL 62701»\n\nTotal: 3",
    "I live at «address|12 Elm Street, Springfield»",
    "Passport #: «passport|X1234567»; Account No. «account|0123498765»",
    "Date of Birth (DD/MM/YYYY): «birth_date|02/01/1990»",
    "Customer name - «name|Zed Quill»",
    "Patient: «name|Quill, Zed»",
    "first_name=«name|zed» last_name=«name|quill»",
    "df.last_name == '«name|Quill»' OR surname LIKE '«name|Qui%»' {:last_name=>'«name|Quill»'}",
    "Key (ssn)=(«national_id|219099999») already exists.",
    "■お名前　«name|山田 太郎» 様\n生年月日 «birth_date|平成2年1月2日»",
    "Bank account: «account|0123498765», thanks",
    "Customer(name='«name|Zed»', dob=«birth_date|datetime.date(1990, 1, 2)», plan=Plan(name='Gold Tier'))",
    "Name: «name|Zed Quill»\nAddress: «address|12 Elm St., Apt. 4, Springfield»\nPlan: Gold",
    "Name: «name|Zed Quill», DOB: «birth_date|01/02/1990», Plan: Gold",
    "user:\n  first_name: «name|emma»\n  address:\n    city: «address|Oslo»\n  plan: Gold\n",
    "https://a.example/u?last_name=«name|van+Quill»&zip=«address|78750»&page=2",
    "name,dob,plan\n«name|Zed Quill»,«birth_date|1990-01-02»,Gold\n",
    "id | full_name\n---+---\n 1 | «name|Zed Quill»\n(1 row)",
    "<customer><name>«name|Zed Quill»</name><plan>Gold</plan></customer>",
    "SELECT 1 FROM t WHERE last_name = '«name|Quill»' AND first_name = ?",
    "My name is «name|Zed Quill», born on «birth_date|March 3, 1990». Passport number "
    "«passport|X1234567» ends.",
    "Customer «name|Zed Quill» (ID: «user_id|q77») paid with «payment|gift_card_7700123»: "
    "«national_id|078-05-1120»",
    "氏名：«name|山田 太郎»　住所：«address|東京都港区芝1-2-3»　会員番号：«user_id|A12345»",
    "お名前は«name|山田太郎»です。\n【生年月日】«birth_date|1990年1月2日»",
]
CUT_OFF = [
    '{"id": 1, "user_id": "«user_id|zed_q»',
    '{"address": {"street": "«address|1 Elm»", "city": "«address|Os»',
    'ill"}, "passengers": [{"dob": "«birth_date|1990-0»',
    "[{'guests': [{'name': '«name|Zed Qu»",
    "<last_name>«name|Qui»",
    '{"address": {"street": "«address|1 Elm»", "city": "«address|Oslo»"}... [truncated]',
]
STAYS = [
    "Customer: Where is my order?\nUser: Hello",
    "氏名 住所 電話番号",
    "if address:\n    return 1\nf(\n    full_name=name\n)",
    {"name": "Premium Plan", "price": 65, "customer_id": None},
    {"name": "get_weather", "arguments": {"city": "Paris"}},
    {"hotel_name": "Le Marais", "file_name": "Report", "full_name": "octo/tools", "zip": "out.zip"},
    {"address": "10.0.0.1:80", "ip_address": "a b", "account": "savings", "payment_method": "card"},
    {"columns": ["user_id", "amount"], "map": {"first_name": "firstName"}, "user_id": "me"},
    "user_id = request.user.id\nfirst_name = models.CharField()\nf(zip=zip)\nlast_name: "
    "str\nuser_id: int = 0",
    "IP address: 10.0.0.1; File name: Report. The Customer Care Team is in. Account balance 1200.",
]


def split(template):
    return re.sub(r"«\w+\||»", "", template), re.sub(r"«(\w+)\|[^»]*»", r"[\1]", template)


@pytest.mark.parametrize("template", OBJECTS)
def test_an_object_loses_the_same_as_its_json_text_and_its_repr(template):
    value, expected = map(json.loads, split(template))
    assert REDACTOR.mask(value) == expected
    for write in (repr, json.dumps, lambda value: json.dumps(json.dumps(value, indent=1))):
        assert REDACTOR.mask(write(value)) == write(expected)


@pytest.mark.parametrize("template", TEXTS + CUT_OFF)
def test_just_the_personal_part_of_a_text_is_replaced(template):
    text, expected = split(template)
    assert REDACTOR.mask(text) == expected
    assert REDACTOR.mask(expected) == expected
    assert REDACTOR.mask({"output": text}) == {"output": expected}


@pytest.mark.parametrize("value", STAYS)
def test_things_and_code_stay(value):
    assert REDACTOR.mask(value) == value
    assert REDACTOR.mask(json.dumps(value)) == json.dumps(value)


def test_an_exempt_field_keeps_its_values_but_no_secret_and_no_e_mail_address():
    redactor = Redactor(exempt_fields=["customer id", "address", "password"])
    kept = {"customerId": "C1001", "address": {"street": "1 Elm", "zip": "0150"}}
    value = {**kept, "dob": "1990-01-02", "password": "hunter2", "customer_id": "zed@example.com"}
    expected = {**kept, "dob": "[birth_date]", "password": "[secret]", "customer_id": "[email]"}
    assert redactor.mask(value) == expected
    assert (
        redactor.mask('{"customer_id": "C1001", "dob": "1990"}')
        == '{"customer_id": "C1001", "dob": "[birth_date]"}'
    )


@pytest.mark.parametrize(
    ("recorded", "typed"),
    [
        ("ssn: 219-09-9999", "219099999"),
        ("ssn: 219099999", "219 09 9999"),
        ("氏名: 山田 太郎", "山田太郎"),
        ("氏名: 山田太郎", "山田　太郎"),
        ("user_id: Zed_Q_77", "zed_q_77"),
        ("?full_name=Zed+Quill", "zed  quill"),
    ],
)
def test_a_value_is_found_again_however_it_is_typed(recorded, typed):
    (found,) = Scanner().scan(recorded)
    assert found.identifier in identifiers_typed(typed)
