import pytest
from pydantic import ValidationError

from streamd.log.settings import KafkaSettings

LOGIN = {"sasl_mechanism": "scram-sha-512", "sasl_username": "me", "sasl_password": "s3cret"}


def kafka(**settings):
    return KafkaSettings(**{"bootstrap_servers": "broker:9092"} | settings)


@pytest.mark.parametrize("servers", ["a:1, [::1]:2,b", ["a:1", "[::1]:2", "b"]])
def test_servers_are_a_string_or_a_list(servers):
    assert kafka(bootstrap_servers=servers).bootstrap_servers == ("a:1", "[::1]:2", "b")


@pytest.mark.parametrize(
    ("settings", "protocol"),
    [
        ({}, "PLAINTEXT"),
        ({"ssl_ca_location": "ca.pem"}, "SSL"),
        (LOGIN, "SASL_SSL"),
        (LOGIN | {"security_protocol": "sasl_plaintext"}, "SASL_PLAINTEXT"),
    ],
)
def test_a_password_goes_over_tls_unless_the_config_says_otherwise(settings, protocol):
    assert kafka(**settings).protocol == protocol
    assert "s3cret" not in repr(kafka(**settings))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bootstrap_servers": "kafka://me:s3cret@broker:9092"}, "server 1 is not host:port"),
        ({"bootstrap_servers": "a:1,b:70000"}, "server 2 is not host:port"),
        ({"bootstrap_servers": []}, "at least 1"),
        ({"sasl_password": "s3cret"}, "needs a sasl_mechanism"),
        ({"security_protocol": "SASL_SSL"}, "needs a sasl_mechanism"),
        (LOGIN | {"sasl_password": ""}, "needs sasl_password"),
        (LOGIN | {"security_protocol": "SSL"}, "needs security_protocol SASL_SSL"),
        (LOGIN | {"sasl_mechanism": "OAUTHBEARER"}, "needs sasl_oauthbearer_token_endpoint_url"),
        (LOGIN | {"sasl_oauthbearer_scope": "kafka"}, "does not use sasl_oauthbearer_scope"),
        ({"ssl_ca_location": "ca.pem", "security_protocol": "PLAINTEXT"}, "needs security_protocol SSL"),
        ({"ssl_key_location": "key.pem"}, "needs ssl_certificate_location"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(settings, message):
    with pytest.raises(ValidationError, match=message) as raised:
        kafka(**settings)
    assert "s3cret" not in str(raised.value)
