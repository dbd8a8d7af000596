//! Phase: the PKI and the kubeconfigs, in kubeadm's layout.
//!
//! This crate is internal to kadm. Its functions only plan. A valid file is kept, a leaf that has expired or lacks a
//! name is issued again for the same key, and anything else that is wrong is refused.

mod kubeconfigs;
mod kubelet;
mod pki;
pub mod renewal;
mod requests;

pub use kubeconfigs::{UserCredential, kubeconfigs, user_kubeconfig};
pub use kubelet::ServingKey;
pub use pki::{check, pki};
pub use requests::signing_requests;

use jiff::Timestamp;
use kadm_engine::{Error, Result, keystore::StoredCa, keystore::refusal};
use kadm_pki::{Bundle, PrivateKey, Profile};

/// Why a leaf must be issued again, if it must. A leaf that belongs to another key or CA is refused.
fn flaw(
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

fn cannot_sign(path: &str, flaw: &str, ca: &str) -> Error {
    Error::input(format!("{path}: {flaw}, and {ca}.key is not here to sign with")).remedy(
        "have the external CA issue it (`kadm certs generate-csr` writes the requests), or put the CA's key in place",
    )
}

/// Checks the dates of the certificate that signs, or of the first one for an external CA.
fn check_ca_dates(path: &str, ca: &StoredCa, now: Timestamp) -> Result<()> {
    ca.signer.as_ref().map_or(ca.bundle.first(), |signer| &signer.certificate).check_dates(now).map_err(refusal(path))
}
