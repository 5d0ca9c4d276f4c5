fn configuring(id: &str, secret: &str, base_url: &str, token_url: &str) -> crate::Result {
    use meshling::swarmd::{Credentials, Environment, Swarmd};

    let environment = Environment::process().with_file(".env")?.with_prefix("ACME");
    let swarmd = Swarmd::builder().environment(environment).build()?; // may have no credentials yet
    swarmd.configure(Credentials::new(id, secret).urls(base_url, token_url))?;
    Ok(())
}

fn async_openai(swarmd: meshling::Swarmd) -> crate::Result {
    use async_openai::{
        Client, config::OpenAIConfig, error::OpenAIError, middleware::HttpRequestFactory,
    };
    use meshling::{http::Body, swarmd::Models};

    let models = swarmd.models()?;
    let service = tower::service_fn(move |request: HttpRequestFactory| {
        let models = models.clone();
        async move {
            let request = http::Request::<reqwest::Body>::try_from(request.build().await?)?;
            let response = models.send(request.map(Body::new)).await;
            let response = response.map_err(|error| OpenAIError::Boxed(error.into()))?;
            Ok::<_, OpenAIError>(response.map(reqwest::Body::wrap).into())
        }
    });
    let config = OpenAIConfig::new().with_api_base(Models::BASE_URL);
    let openai = Client::with_config(config).with_http_service(service);
    Ok(())
}
