//! What linking Meshling must not do to a program.

#[test]
#[allow(deprecated, reason = "programs and their dependencies still call it")]
fn rustls_still_has_a_default_provider() {
    // With two providers compiled in, this call panics.
    let config = rustls::ClientConfig::builder()
        .with_root_certificates(rustls::RootCertStore::empty())
        .with_no_client_auth();
    assert!(!config.crypto_provider().cipher_suites.is_empty());
}
