//! Puts exact names into what rcgen made.
//!
//! rcgen keeps one value for each attribute of a name. That would drop a second `O=` from a user, and would turn a CA's
//! `DC=a,DC=b` into an issuer that no verifier matches. So the names are swapped in afterwards and the result is signed
//! again.

use rcgen::{KeyPair, SigningKey};

use crate::{Error, Result};

/// Positions among the fields of a certificate's, or a request's, signed part.
pub const ISSUER: usize = 3;
pub const SUBJECT: usize = 5;
pub const REQUEST_SUBJECT: usize = 1;

const BIT_STRING: u8 = 0x03;
const OBJECT_ID: u8 = 0x06;
const UTF8_STRING: u8 = 0x0c;
const SEQUENCE: u8 = 0x30;
const SET: u8 = 0x31;

fn encode(tag: u8, content: &[u8]) -> Vec<u8> {
    let length: Vec<u8> = content.len().to_be_bytes().into_iter().skip_while(|&byte| byte == 0).collect();
    match content.len() {
        short @ ..128 => [&[tag, short as u8], content].concat(),
        _ => [&[tag, 0x80 | length.len() as u8], length.as_slice(), content].concat(),
    }
}

/// The sizes of the header and of the content of the value that `bytes` starts with.
fn sizes(bytes: &[u8]) -> Option<(usize, usize)> {
    match usize::from(*bytes.get(1)?) {
        short @ ..128 => Some((2, short)),
        long => Some((
            long - 126,
            bytes.get(2..long - 126)?.iter().fold(0, |length, &byte| length << 8 | usize::from(byte)),
        )),
    }
}

fn fields(sequence: &[u8]) -> Option<Vec<&[u8]>> {
    let mut rest = sequence.get(sizes(sequence)?.0..)?;
    let mut fields = Vec::new();
    while !rest.is_empty() {
        let (header, content) = sizes(rest)?;
        let (field, after) = rest.split_at_checked(header + content)?;
        fields.push(field);
        rest = after;
    }
    Some(fields)
}

/// A distinguished name.
pub fn name(organizations: &[String], common_name: &str) -> Vec<u8> {
    let attribute = |id: u8, text: &str| {
        encode(
            SET,
            &encode(SEQUENCE, &[encode(OBJECT_ID, &[0x55, 0x04, id]), encode(UTF8_STRING, text.as_bytes())].concat()),
        )
    };
    let attributes = organizations.iter().map(|name| attribute(10, name)).chain([attribute(3, common_name)]);
    encode(SEQUENCE, &attributes.flatten().collect::<Vec<_>>())
}

/// `signed` with some fields of its signed part replaced, and signed again by `key`.
pub fn with_fields(signed: &[u8], replacements: &[(usize, &[u8])], key: &KeyPair) -> Result<Vec<u8>> {
    let Some(&[body, algorithm, _]) = fields(signed).as_deref() else { return Err(Error::BadCertificate) };
    let mut body = fields(body).ok_or(Error::BadCertificate)?;
    for (position, field) in replacements {
        *body.get_mut(*position).ok_or(Error::BadCertificate)? = field;
    }
    let body = encode(SEQUENCE, &body.concat());
    let signature = encode(BIT_STRING, &[&[0], key.sign(&body)?.as_slice()].concat());
    Ok(encode(SEQUENCE, &[&body, algorithm, &signature].concat()))
}
