//! What can be wrong with a certificate that is there.

use jiff::Timestamp;
use kadm_pki::{Bundle, PrivateKey, Profile};
use kadm_plan::{Error, Result};
use kadm_state::keystore::{StoredCa, refusal};

/// Why a leaf must be issued again, if it must. A leaf that belongs to another key or CA is refused.
pub fn flaw(
    path: &str,
    leaf: &Bundle,
    key: &PrivateKey,
    ca: &Bundle,
    wanted: &Profile,
    now: Timestamp,
) -> Result<Option<String>> {
    leaf.first().check_key(key).and_then(|()| leaf.check_issuer(ca)).map_err(refusal(path))?;
    Ok(leaf
        .first()
        .check_dates(now)
        .and_then(|()| leaf.first().check_covers(wanted))
        .err()
        .map(|flaw| flaw.to_string()))
}

pub fn cannot_sign(path: &str, flaw: &str, ca: &str) -> Error {
    Error::input(format!("{path}: {flaw}, and {ca}.key is not here to sign with")).remedy(
        "have the external CA issue it (`kadm certs generate-csr` writes the requests), or put the CA's key in place",
    )
}

/// Checks the dates of the certificate that signs, or of the first one for an external CA.
pub fn check_ca_dates(path: &str, ca: &StoredCa, now: Timestamp) -> Result<()> {
    ca.signer.as_ref().map_or(ca.bundle.first(), |signer| &signer.certificate).check_dates(now).map_err(refusal(path))
}
