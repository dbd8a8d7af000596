//! SHA-256, from the library that TLS brings in anyway: its assembly is fast in an unoptimised build too.

use aws_lc_rs::digest::{SHA256, digest};

/// The digest in lower-case hexadecimal.
pub fn sha256(bytes: &[u8]) -> String {
    digest(&SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
