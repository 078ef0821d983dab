"""Ways to write a secret, each filled with values of several alphabets. Model-written.

In a template, § stands for the secret.
"""

import random
import string

ALPHANUMERIC = string.ascii_letters + string.digits
ALPHABETS = {
    "letters and digits": (ALPHANUMERIC, 22),
    "hex": ("0123456789abcdef", 32),
    "base64": (ALPHANUMERIC + "+/", 40),
    "small letters and digits": (string.ascii_lowercase + string.digits, 28),
    "punctuation": (string.ascii_lowercase + string.digits + "!@#$%^&*(-_=+)", 50),  # as Django makes them
}

# The syntax shows where the value ends, so any alphabet will do.
DELIMITED = {
    "variables": [
        "DB_PASSWORD_PROD=§",
        "SECRET_KEY_BASE=§",
        "DEBUG=1\nSECRET_KEY=§\nPORT=80\n",
        "APP_KEY=base64:§=",
        "export GITHUB_TOKEN_CI='§'",
        'STRIPE_SECRET_EU="§"',
        "docker run -e MYSQL_ROOT_PASSWORD=§ mysql:8",
        "$env:API_TOKEN = '§'",
        "set ADMIN_PASS=§",
        "spring.datasource.password=§",
        "[db]\nuser = app\npassword = §\n",
        "//registry.example/:_authToken=§",
        "ENV SERVICE_API_KEY §",
        "PASSWORD=Summer(§)",
    ],
    "headers": [
        "Authorization: Splunk §",
        "Authorization: GenieKey §\nAccept: */*",
        "curl -H 'Authorization: SSWS §' https://a.example",
        'curl -H "Proxy-Authorization: Zoho-oauthtoken §"',
        'Authorization: Token token="§"',
        "X-Auth-Token: §",
        "Ocp-Apim-Subscription-Key: §",
        "PRIVATE-TOKEN: §",
        "Set-Cookie: sid=§; HttpOnly",
    ],
    "YAML and Markdown": [
        "password:\n  '§'",
        "api_keys:\n  - '§'\nport: 1",
        "password: |\n  first line\n  §\nport: 1",
        "client_secret: >-\n    §\n",
        "cookies:\n  sessionid: '§'",
        "kind: Secret\ndata:\n  db: '§'\n",
        "env:\n  - name: API_TOKEN\n    value: '§'",
        "**Password:** §",
        "- **API key**: `§`",
        "| service | password |\n|---|---|\n| db | § |",
        "user,password\nbob,§\n",
        "パスワード：§",
    ],
    "XML": [
        '<add key="ApiKey" value="§"/>',
        '<add value="§" key="DbPassword" />',
        '<Resource name="db" password="§"/>',
        "<property><name>db.password</name><value>§</value></property>",
        "<dict><key>Label</key><string>x</string><key>APIKey</key><string>§</string></dict>",
        '<wsse:Password Type="text">§</wsse:Password>',
        "<password><![CDATA[§]]></password>",
        '<input type="password" value="§">',
    ],
    "code": [
        "define('DB_PASSWORD', '§');",
        'os.environ.setdefault("OPENAI_API_KEY", "§")',
        'request.setHeader("X-Api-Key", "§");',
        'const clientSecret = "§";',
        "'password' => '§',",
        'password = """§"""',
        "Login(user='bob', password='§')",
        "{'cookies': {'sessionid': '§'}}",
        "[(b'x-api-key', b'§')]",
        "requests.get(url, auth=('bob', '§'))",
        "INSERT INTO users (login, password) VALUES ('bob', '§');",
        "CREATE USER bob IDENTIFIED WITH mysql_native_password BY '§';",
    ],
    "commands": [
        "curl -su 'bob:§' https://a.example",
        'curl -b "session=§" https://a.example',
        "mysql -u root \\\n  -p'§' shop",
        "aws configure set aws_secret_access_key '§'",
        "ldapsearch -x -D cn=admin -w '§'",
        "sqlcmd -S db -U sa -P '§'",
        "openssl rsa -in k.pem -passin 'pass:§'",
        "htpasswd -b .htpasswd bob '§'",
        "echo '§' | docker login -u bob --password-stdin",
        "kubectl create secret generic db --from-literal='url=§'",
        "gh secret set DEPLOY --body '§'",
        "smbclient //files/share -U 'bob%§'",
        "keytool -list -storepass '§'",
    ],
    "structures": [
        {"cookies": {"sessionid": "§"}},
        {"cookies": [{"name": "sid", "value": "§", "domain": "a.example"}]},
        {"token": {"value": "§"}},
        {"headers": [[b"x-api-key", b"@"]]},
        {"command": "mysql", "args": ["-p§"]},
        {"argv": ["sudo", "redis-cli", "-h", "cache", "-a", "§"]},
        {"selector": "#password", "text": "§"},
        {"ParameterKey": "DbPassword", "ParameterValue": "§"},
        {"columns": ["login", "password"], "rows": [["bob", "§"]]},
        {"env": {"REDIS_PASSWORD_REPLICA": "§"}},
    ],
}
# Only its looks show where the value ends.
UNDELIMITED = {
    "YAML and Markdown": ["password:\n  §", "api_keys:\n  - §\n  - §", "token: /§", "Password:\n§"],
    "commands": [
        "curl -su bob:§ https://a.example",
        "mysql -u root \\\n -p§",
        "aws configure set aws_secret_access_key §",
        "vault login §",
        "ngrok config add-authtoken §",
        "npm config set //registry.example/:_authToken §",
    ],
    "connections": [
        "app:§@tcp(db:3306)/shop",
        "machine a.example login bob password §",
        "machine a.example\n  login bob\n  password §\n",
        "db.example:5432:shop:app:§",
        "sqlplus scott/§@db",
        "root:§@localhost",
        "Server=db;Uid=app;Pwd=§;",
        "https://a.example/x?api_key=§&page=2",
    ],
    "prose": [
        "Your new API key is §.",
        "I have reset the password for the admin account to §",
        "Here is the access token you asked for: §",
        "§ is the deploy key",
        "The client secret was rotated. New value: §",
        "新しいパスワードは§です",
        "Incorrect API key provided: §. Check it.",
    ],
    "structures": [{"key": "§"}, {"auth": {"kind": "static", "material": "§"}}, {"stripe_key": "§"}],
}


def fill(template, secret):
    if isinstance(template, dict):
        return {key: fill(value, secret) for key, value in template.items()}
    if isinstance(template, list):
        return [fill(item, secret) for item in template]
    if isinstance(template, bytes):
        return template.replace(b"@", secret.encode())
    return template.replace("§", secret)


def samples(each, seed=0):
    """Yields a group's name, a value that holds a secret, and that secret."""
    chance = random.Random(seed)
    for templates, alphabets in ((DELIMITED, ALPHABETS), (UNDELIMITED, list(ALPHABETS)[:-1])):
        for group, forms in templates.items():
            for template in forms:
                for alphabet in alphabets:
                    letters, length = ALPHABETS[alphabet]
                    for _ in range(each):
                        secret = "".join(chance.choices(letters, k=length))
                        yield group, fill(template, secret), secret


def leaks(secret, text):
    """Eight characters in a row count as a leak."""
    return any(secret[at : at + 8] in text for at in range(len(secret) - 7))
