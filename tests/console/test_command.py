import httpx2

from tests.support.waiting import wait_until


def test_the_printed_link_signs_in(deployment):
    console = deployment.start("console", "--port", "0", "--by", "ada")
    link = httpx2.URL(wait_until(console.output).splitlines()[0])
    with httpx2.Client(base_url=f"http://localhost:{link.port}", trust_env=False) as client:
        assert client.get("/api/me").status_code == 401
        assert "/api/me" in client.get("/api/openapi.json").json()["paths"]
        assert client.get(link).headers["Location"] == "/"
        assert client.get("/api/me").json()["name"] == "ada"
    assert console.stop() == 0


def test_a_login_has_its_role_and_the_viewers(console):
    assert console.client("auditor").get("/api/me").json()["roles"] == ["viewer", "auditor"]
