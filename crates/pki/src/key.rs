use kadm_config::documents::KeyAlgorithm;
use rcgen::{KeyPair, RsaKeySize};

use crate::{Error, Result, to_pem};

pub struct PrivateKey {
    pub(crate) pair: KeyPair,
    pem: String,
}

impl PrivateKey {
    pub fn generate(algorithm: KeyAlgorithm) -> Result<Self> {
        let rsa = |size| KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, size);
        let pair = match algorithm {
            KeyAlgorithm::Rsa2048 => rsa(RsaKeySize::_2048),
            KeyAlgorithm::Rsa3072 => rsa(RsaKeySize::_3072),
            KeyAlgorithm::Rsa4096 => rsa(RsaKeySize::_4096),
            KeyAlgorithm::EcdsaP256 => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256),
            KeyAlgorithm::EcdsaP384 => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384),
        }?;
        Ok(Self { pem: pair.serialize_pem(), pair })
    }

    /// Reads the first key of PEM text: PKCS#1, SEC1 or PKCS#8. Other blocks, such as EC parameters, are passed over.
    pub fn parse(text: &str) -> Result<Self> {
        let blocks = pem::parse_many(text).map_err(|_| Error::BadKey)?;
        let block =
            blocks.iter().find(|block| block.tag().ends_with("PRIVATE KEY")).ok_or(Error::NoPem("private key"))?;
        if block.tag().starts_with("ENCRYPTED") || block.headers().get("Proc-Type").is_some() {
            return Err(Error::Encrypted);
        }
        let pair = KeyPair::try_from(block.contents()).map_err(|_| Error::BadKey)?;
        Ok(Self { pair, pem: to_pem(block.tag(), block.contents()) })
    }

    pub fn pem(&self) -> &str {
        &self.pem
    }

    pub fn public_pem(&self) -> String {
        self.pair.public_key_pem()
    }
}
