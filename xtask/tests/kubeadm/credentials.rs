//! What certificates and keys say, without what is random in them.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use x509_parser::pem::Pem;
use x509_parser::prelude::{FromDer, ParsedExtension, SubjectPublicKeyInfo, X509Certificate};

/// Describes each block of a PEM text.
pub fn describe(text: &[u8]) -> Result<Value> {
    let blocks = Pem::iter_from_buffer(text).map(|block| {
        let block = block?;
        match block.label.as_str() {
            "CERTIFICATE" => certificate(&block.parse_x509()?),
            "PUBLIC KEY" => key_type(&SubjectPublicKeyInfo::from_der(&block.contents)?.1),
            // A private key's type is compared through its certificate, or through `sa.pub`.
            label if label.ends_with("PRIVATE KEY") => Ok(json!({"encoding": label})),
            label => bail!("an unexpected {label}"),
        }
    });
    blocks.collect()
}

fn key_type(key: &SubjectPublicKeyInfo) -> Result<Value> {
    Ok(json!({"algorithm": key.algorithm.algorithm.to_id_string(), "bits": key.parsed()?.key_size()}))
}

fn certificate(certificate: &X509Certificate) -> Result<Value> {
    let validity = certificate.validity();
    let seconds = validity.not_after.timestamp() - validity.not_before.timestamp();
    let mut description = json!({
        "subject": certificate.subject().to_string(),
        "issuer": certificate.issuer().to_string(),
        "minutes": (seconds + 30) / 60,
        "key": key_type(certificate.public_key()).context("an unreadable key")?,
        "signature": certificate.signature_algorithm.algorithm.to_id_string(),
    });
    for extension in certificate.extensions() {
        let (name, value) = match extension.parsed_extension() {
            ParsedExtension::SubjectAlternativeName(names) => {
                ("names", json!(names.general_names.iter().map(ToString::to_string).collect::<BTreeSet<_>>()))
            }
            ParsedExtension::KeyUsage(usage) => ("usage", json!(usage.to_string())),
            ParsedExtension::ExtendedKeyUsage(usage) => ("purposes", json!(format!("{usage:?}"))),
            ParsedExtension::BasicConstraints(basic) => ("ca", json!([basic.ca, basic.path_len_constraint])),
            // These only help a verifier to find the issuer.
            ParsedExtension::SubjectKeyIdentifier(_) | ParsedExtension::AuthorityKeyIdentifier(_) => continue,
            other => bail!("an unexpected extension: {other:?}"),
        };
        description[name] = value;
    }
    Ok(description)
}
