//! The whole runtime against the stand-in, on real sockets.

use async_openai::{config::OpenAIConfig, error::OpenAIError, middleware::HttpRequestFactory};
use futures::{TryStreamExt, future::try_join_all};
use http::Request;
use meshling_a2a_http::Client;
use meshling_carrier::Body;
use meshling_dev::{DevSwarmd, echo_agent};
use meshling_swarmd::{Environment, Error, Models, Swarmd};
use serde_json::json;

#[tokio::test]
async fn a_thousand_calls_at_once_mint_one_token_for_each_audience_and_one_more_after_a_401() {
    let dev = DevSwarmd::start().await.unwrap();
    let scout = dev.join().unwrap();
    let (server, card) = (
        scout.mcp_servers().await.unwrap()[0].mcp_server_id,
        scout.subscriptions().await.unwrap().remove(0).agent_card_url,
    );
    // All thousand ask for their token at once; only their sockets are kept under the usual limit.
    let sockets = std::sync::Arc::new(tokio::sync::Semaphore::new(100));
    let direct = meshling_carrier::Http::default();
    let carrier = tower::service_fn(move |request| {
        let (sockets, direct) = (sockets.clone(), direct.clone());
        async move {
            let _socket = sockets.acquire().await;
            direct.send(request).await
        }
    });
    let swarmd = Swarmd::builder().credentials(dev.credentials()).carrier(carrier).build().unwrap();
    for minted in [1, 2] {
        let call = async |n: u32| match n % 2 {
            0 => swarmd
                .mcp_at(server)
                .call("add", json!({"a": n, "b": 0}))
                .await
                .map(|sum| sum.text())
                .map_err(Error::from),
            _ => swarmd
                .agent_at(&card)
                .send(n.to_string())
                .await
                .map(|reply| reply.text().replace("echo: ", ""))
                .map_err(Error::from),
        };
        assert_eq!(
            try_join_all((0..1000).map(call)).await.unwrap(),
            (0..1000).map(|n| n.to_string()).collect::<Vec<_>>()
        );
        assert_eq!(
            ["swarmd:api", "mcp:call"].map(|scope| dev.tokens_issued(scope) - 1),
            [minted; 2]
        );
        dev.revoke_tokens();
    }
}

#[tokio::test]
async fn the_stand_in_enforces_audiences_and_grants() {
    let dev = DevSwarmd::start().await.unwrap();
    let swarmd = dev.join().unwrap();
    let (server, agent) =
        (swarmd.mcp_servers().await.unwrap()[0].mcp_server_id, swarmd.agent("echo"));
    let card = swarmd.subscriptions().await.unwrap().remove(0).agent_card_url;
    let relayed =
        Request::post(format!("{}/relay/v1/mcp-servers/{server}/mcp", dev.base_url())).body("{}");
    assert_eq!(swarmd.platform().send(relayed.unwrap()).await.unwrap().status(), 403);
    assert_eq!(
        swarmd.relay().send(Request::get(card).body("").unwrap()).await.unwrap().status(),
        403
    );

    for name in ["calc", "echo"] {
        dev.revoke(name).await.unwrap();
    }
    assert!(matches!(
        swarmd.mcp_at(server).tools().await.map_err(Error::from),
        Err(Error::NotSubscribed(_))
    ));
    assert!(!agent.send("hi").await.unwrap_err().may_have_run());
    dev.rotate_secret();
    dev.revoke_tokens();
    assert!(swarmd.subscriptions().await.unwrap_err().to_string().contains("invalid_client"));
}

#[tokio::test]
async fn a_served_agent_shows_its_public_url_and_follows_webhooks() {
    let dev = DevSwarmd::start().await.unwrap();
    let environment = Environment::from_iter([
        ("HOST", "127.0.0.1"),
        ("PORT", "0"),
        ("SWARMD_PUBLIC_URL", "https://agent.example/a"),
    ]);
    let swarmd =
        Swarmd::builder().environment(environment).credentials(dev.credentials()).build().unwrap();
    let server = swarmd.serve(echo_agent()).await.unwrap();
    let card = Client::direct(&server.url()).unwrap().card().await.unwrap();
    assert!(card.interfaces().iter().all(|interface| interface.url == "https://agent.example/a"));

    dev.attach_card(&server.url()).unwrap();
    let toolbox = meshling_toolbox::Toolbox::builder().source(swarmd.clone()).build();
    assert_eq!(toolbox.catalog().await.entries().len(), 3);
    dev.revoke("calc").await.unwrap();
    assert_eq!(toolbox.catalog().await.entries().len(), 1);
    assert!(matches!(
        swarmd.serve(echo_agent()).at(server.address().to_string()).await,
        Err(Error::Listen { .. })
    ));
}

#[tokio::test]
async fn an_openai_client_streams_through_the_gateway() {
    let dev = DevSwarmd::start().await.unwrap();
    let swarmd = dev.join().unwrap();
    let models = swarmd.gateway(&swarmd.llm_gateways().await.unwrap()[0].llm_gateway_id);
    let service = tower::service_fn(move |request: HttpRequestFactory| {
        let models = models.clone();
        async move {
            let request = Request::<reqwest::Body>::try_from(request.build().await?)?;
            let response = models
                .send(request.map(Body::new))
                .await
                .map_err(|error| OpenAIError::Boxed(error.into()))?;
            Ok::<_, OpenAIError>(response.map(reqwest::Body::wrap).into())
        }
    });
    let openai =
        async_openai::Client::with_config(OpenAIConfig::new().with_api_base(Models::BASE_URL))
            .with_http_service(service);

    let chat = serde_json::from_value(
        json!({"model": "echo", "messages": [{"role": "user", "content": "a b"}]}),
    )
    .unwrap();
    let chunks: Vec<_> =
        openai.chat().create_stream(chat).await.unwrap().try_collect().await.unwrap();
    let words: Vec<_> =
        chunks.iter().filter_map(|chunk| chunk.choices[0].delta.content.as_deref()).collect();
    assert_eq!(words, ["echo: ", "a ", "b"]);
}
