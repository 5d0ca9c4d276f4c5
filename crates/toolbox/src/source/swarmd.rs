use futures::{
    FutureExt, StreamExt, TryStreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use http::Request;
use meshling_carrier::{Body, CarrierError, Outcome};
use meshling_swarmd::{McpServer, Models, Subscription, Swarmd};

use super::{Notice, Source, each};
use crate::{
    Error, Group, ModelServer,
    group::{Kind, connect},
    models::{Ineligible, REQUIRED_LABELS},
    names::Naming,
};

/// Tools have the names that Swarmd's own SDK gives them, wherever those are valid and distinct.
impl Source for Swarmd {
    fn name(&self) -> String {
        "swarmd".into()
    }

    fn groups(&self) -> BoxStream<'_, Result<Group, Error>> {
        let servers = self
            .mcp_servers()
            .map(|listed| on_list("servers", listed, |server| server_group(self, server)));
        let agents = self.subscriptions().map(|mut listed| {
            // Of two with one name, the same one must have it at every start.
            listed.iter_mut().for_each(|agents| agents.sort_by_key(|agent| agent.agent_id));
            on_list("agents", listed, |agent| agent_group(self, agent))
        });
        stream::select(servers.flatten_stream(), agents.flatten_stream()).map(Ok).boxed()
    }

    fn changes(&self) -> BoxStream<'static, Notice> {
        self.refreshes().map(Notice::holding).boxed()
    }

    /// The gateway that the environment names, or else every one that has been granted.
    fn model_servers(&self) -> BoxStream<'_, Result<ModelServer, Error>> {
        let ids = match self.environment().setting("LLM_GATEWAY_ID") {
            Some(id) => stream::iter([Ok(id.to_owned())]).boxed(),
            None => each(self.llm_gateways()).map_ok(|gateway| gateway.llm_gateway_id).boxed(),
        };
        ids.map_ok(|id| gateway(&id, self.gateway(&id))).boxed()
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Self::close(self).boxed()
    }
}

fn on_list<T>(
    list: &str,
    listed: Result<Vec<T>, meshling_swarmd::Error>,
    group: impl Fn(T) -> Group,
) -> stream::Iter<std::vec::IntoIter<Group>> {
    stream::iter(match listed {
        Ok(items) => {
            items.into_iter().map(|item| Group { list: Some(list.into()), ..group(item) }).collect()
        }
        Err(error) => vec![Group::unlisted("swarmd", list, error)],
    })
}

fn server_group(swarmd: &Swarmd, server: McpServer) -> Group {
    Group {
        key: format!("swarmd:mcp/{}", server.mcp_server_id).into(),
        stamp: server.name.clone(),
        ..Group::mcp(&format!("swarmd:{}", server.name), swarmd.mcp_at(server.mcp_server_id))
    }
    .named(Naming::SwarmdServer(server.into()))
}

fn agent_group(swarmd: &Swarmd, agent: Subscription) -> Group {
    let Subscription { agent_id: id, name, description, agent_card_url, .. } = agent;
    let (swarmd, stamp) = (swarmd.clone(), format!("{:?}", (&name, &description, &agent_card_url)));
    let connect = connect(move |_, _| std::future::ready(Ok(swarmd.agent_at(&agent_card_url))));
    let group = Group::new(&format!("swarmd:{name}"), "", Kind::Agent { description, connect });
    let name = if name.is_empty() { "remote_agent".into() } else { name };
    Group { key: format!("swarmd:a2a/{id}").into(), stamp, ..group }
        .named(Naming::SwarmdAgent { name, id })
}

fn gateway(id: &str, models: Models) -> ModelServer {
    let usual = models.model().to_owned();
    let service = tower::service_fn(move |request: Request<Body>| {
        let models = models.clone();
        async move {
            if request.headers().contains_key(REQUIRED_LABELS) {
                return Err(CarrierError::new(
                    Outcome::NeverSent,
                    Ineligible("a Swarmd gateway has no labels".into()),
                ));
            }
            Ok(models.send(request).await?)
        }
    });
    ModelServer::new(format!("swarmd:{id}"), "swarmd", service).or_offering(usual)
}

impl Group {
    fn named(self, naming: Naming) -> Self {
        Self { naming, ..self }
    }
}
