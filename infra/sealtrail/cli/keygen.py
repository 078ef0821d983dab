from pathlib import Path

import click

from sealtrail.cli.options import FILE, config_option
from sealtrail.cli.output import say, warn
from sealtrail.errors import FormatError
from sealtrail.settings.key_files import generate_key_pair


@click.command("keygen")
@config_option
@click.option("--out", type=FILE, default="sealer", show_default=True, help="Writes OUT.key and OUT.pub.")
@click.option("--name", default="sealtrail", show_default=True, help="Shown beside each signature.")
@click.option("--uri", help="Make no key. Write only OUT.pub, for this key in a KMS, Vault or an HSM.")
def command(out: Path, name: str, uri: str | None) -> None:
    """Make an Ed25519 signing key, and print its public key."""
    stem = str(out).removesuffix(".key").removesuffix(".pub")
    if uri is not None:
        extras = "server,pkcs11" if uri.strip().lower().startswith("pkcs11:") else "server"
        click.get_current_context().meta["needs"] = ("keygen --uri", extras)
        from sealtrail.service.keys import fetch_public_key

        public = fetch_public_key(uri, name, Path(f"{stem}.pub"))
        warn(
            f"Wrote {stem}.pub. Give it to whoever checks the signatures, and set sealer.signing_key_uri, "
            "or officer.signing_key_uri for an officer's key."
        )
        say(public.format())
        return
    try:
        public = generate_key_pair(name, Path(f"{stem}.key"), Path(f"{stem}.pub"))
    except FormatError as error:
        raise click.BadParameter(str(error), param_hint="--name") from None
    warn(f"Wrote {stem}.key (keep it secret) and {stem}.pub (give it to whoever checks the signatures).")
    say(public.format())
