import json
from functools import cache

from jsonschema import Draft202012Validator
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

from sealtrail.ocsf.alert import OCSF_VERSION


@cache
def _validator():
    schemas = OcsfJsonSchemaEmbedded(get_ocsf_schema(version=OCSF_VERSION))
    return Draft202012Validator(schemas.get_class_schema("detection_finding", profiles=[]))


def valid_finding(value):
    finding = json.loads(value)
    _validator().validate(finding)
    return finding
