//! What holds across the crates, once a program links them all.

#[test]
#[allow(deprecated, reason = "programs and their dependencies still call it")]
fn rustls_still_has_a_default_provider() {
    // With two providers compiled in, this call panics.
    let config = rustls::ClientConfig::builder()
        .with_root_certificates(rustls::RootCertStore::empty())
        .with_no_client_auth();
    assert!(!config.crypto_provider().cipher_suites.is_empty());
}

#[test]
fn one_trait_gives_the_outcome_of_every_call_error() {
    use meshling::{
        CallError, CarrierError, Outcome, a2a, connections, mcp, mesh, swarmd, toolbox,
    };

    for outcome in [Outcome::NeverSent, Outcome::Refused, Outcome::MayHaveRun] {
        let cause = || CarrierError::new(outcome, "the carrier failed");
        let of_mcp = || mcp::Error::from(cause());
        let errors: [Box<dyn CallError>; 7] = [
            Box::new(cause()),
            Box::new(of_mcp()),
            Box::new(a2a::Error::from(cause())),
            Box::new(mesh::Error::Mcp(of_mcp())),
            Box::new(swarmd::Error::from(of_mcp())),
            Box::new(connections::Error::from(of_mcp())),
            Box::new(toolbox::Error::from(of_mcp())),
        ];
        for error in errors {
            assert_eq!((error.outcome(), error.may_have_run()), (outcome, outcome.may_have_run()));
        }
    }
}
