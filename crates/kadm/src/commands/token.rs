//! `token create`, `delete`, `generate` and `list`.

use kadm_cluster::Api;
use kadm_config::{
    Endpoint, JoinRole, Kind, Override, Token, TokenGroup, TokenId, documents::BootstrapToken, kubeconfig::Kubeconfig,
    layout,
};
use kadm_discovery::{
    shared_keys,
    tokens::{self, Issued},
};
use kadm_engine::{Error, Result, connect, keystore};
use kadm_host::now;
use kadm_pki::Bundle;
use serde_json::{Value, json};

use super::invitation::Invitation;
use crate::{
    console::table::{table, time_left},
    session::Session,
    settings,
};

/// The flag's kubeconfig, or else the first that exists of `$KUBECONFIG`, the user's own and the administrator's.
fn kubeconfig(session: &Session) -> Result<(String, Kubeconfig)> {
    let files = &session.run.files;
    let listed = std::env::var("KUBECONFIG").unwrap_or_default();
    let home = std::env::var("HOME").ok().map(|home| format!("{home}/.kube/config"));
    let found = listed.split(':').map(str::to_owned).chain(home).find(|path| !path.is_empty() && files.exists(path));
    let path = session.args.text("kubeconfig").map(str::to_owned).or(found).unwrap_or(layout::ADMIN_CONF.into());
    let config = connect::kubeconfig(files, &path)
        .map_err(|error| error.remedy("run this on a master as root, or give --kubeconfig"))?;
    Ok((path, config))
}

fn client(session: &Session, config: &Kubeconfig) -> Result<Api> {
    Ok(connect::client(&session.run.files, config)?
        .with_patience(std::time::Duration::from_secs(if session.run.patient { 60 } else { 5 })))
}

pub async fn create(session: &mut Session) -> Result<()> {
    let mut input = settings::input(session, &[Kind::Init])?;
    if let Some(text) = session.args.text("value") {
        let token: Token = text.parse()?;
        input.set(Kind::Init, "bootstrapTokens.0.token", "token", Override::One(token.expose()));
    }
    let init = settings::load(session, &input, &[Kind::Init])?.init;
    let (args, run) = (&session.args, &session.run);
    let key = init.certificate_key.filter(|_| args.text("certificate-key").is_some());
    if key.is_some() && !args.is_on("print-join-command") {
        return Err(Error::input("--certificate-key is only for --print-join-command"));
    }
    let for_master = args.is_on("control-plane");
    if for_master && (key.is_some() || !(args.is_on("print-join-command") || args.text("output").is_some())) {
        return Err(Error::input("a master's token is of use only inside its join string, which has a key of its own")
            .remedy("give --control-plane with --print-join-command, and without --certificate-key"));
    }
    let mut wanted = if init.bootstrap_tokens.is_empty() { vec![Default::default()] } else { init.bootstrap_tokens };
    if for_master {
        wanted[0].groups.push(TokenGroup::masters());
        wanted[0].ttl.get_or_insert(shared_keys::LIFETIME);
    }
    let issued = wanted.iter().map(|wanted| Issued::new(wanted, now())).collect::<Result<Vec<_>>>()?;
    let (path, config) = kubeconfig(session)?;
    let api = client(session, &config)?;
    let ca = connect::pem(&run.files, config.authority.as_ref())?.unwrap_or_default();
    let ca = Bundle::parse(&ca).map_err(keystore::refusal(&path))?;
    let mut invitation =
        Invitation::new(&api, args.persona, Endpoint::from_url(&config.server)?, &ca, &issued[0]).await?;
    let mut belongings = if for_master { invite_master(session, &ca, &mut invitation).await? } else { Vec::new() };
    let text = if args.is_on("print-join-command") {
        invitation.command(args.persona, key.as_ref())
    } else {
        issued[0].token.expose()
    };
    // A format that is refused must be refused before the token exists.
    let printed = session.console.render(args, &[invitation.to_json()], || text + "\n")?;
    for token in &issued {
        tokens::create(run, &api, token, std::mem::take(&mut belongings), now()).await?;
    }
    session.console.print(&printed);
    Ok(())
}

/// Makes a worker's invitation a master's, and gives the objects that last as long as its token.
async fn invite_master(session: &Session, ca: &Bundle, Invitation(invitation): &mut Invitation) -> Result<Vec<Value>> {
    let (files, master) = (&session.run.files, super::this::master(session).await?.master);
    if keystore::bundle(files, &master.cluster.pki("ca.crt"))?.is_none_or(|own| own.pinned(&ca.pins()).is_none()) {
        return Err(Error::input("this machine's keys are not those of the cluster that the kubeconfig names")
            .remedy(format!("give --kubeconfig {}", layout::ADMIN_CONF)));
    }
    let key = shared_keys::generate_key()?;
    let mut objects = shared_keys::offer(files, &master, invitation.token.id(), &key)?;
    invitation.role = JoinRole::Master(key);
    if invitation.discovery_port.is_some() {
        let description = Some(format!("Finds the cluster for the token {}", invitation.token.id()));
        let mut companion = Issued::new(&BootstrapToken { description, ..Default::default() }, now())?;
        companion.expires = invitation.expires;
        objects.push(companion.secret());
        invitation.discovery_token = Some(companion.token);
    }
    Ok(objects)
}

pub async fn delete(session: &Session) -> Result<()> {
    let id = |text: &String| text.parse::<Token>().map(|token| token.id().clone()).or_else(|_| text.parse::<TokenId>());
    let ids = session.args.list("tokens").iter().map(id).collect::<std::result::Result<Vec<_>, _>>()?;
    let api = client(session, &kubeconfig(session)?.1)?;
    tokens::delete(&session.run, &api, &ids, now()).await?;
    let verb = if session.run.dry_run { "would be deleted" } else { "deleted" };
    let text: String = ids.iter().map(|id| format!("bootstrap token \"{id}\" {verb}\n")).collect();
    session.console.result(&text, json!({"deleted": ids, "dryRun": session.run.dry_run}));
    Ok(())
}

pub fn generate(session: &Session) -> Result<()> {
    session.console.print(&format!("{}\n", tokens::generate()?.expose()));
    Ok(())
}

pub async fn list(session: &Session) -> Result<()> {
    let all = tokens::list(&client(session, &kubeconfig(session)?.1)?).await?;
    let object = |issued: &Issued| {
        let fields = json!({
            "kind": "BootstrapToken",
            "apiVersion": super::OUTPUT_VERSION,
            "token": issued.token,
            "description": issued.description,
            "expires": issued.expires,
            "usages": issued.usages,
            "groups": issued.groups,
        });
        let entries =
            fields.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null() && **value != json!([]));
        entries.map(|(key, value)| (key.clone(), value.clone())).collect::<Value>()
    };
    let row = |issued: &Issued| {
        let joined =
            |items: Vec<String>| Some(items.join(",")).filter(|text| !text.is_empty()).unwrap_or("<none>".into());
        [
            issued.token.expose(),
            issued.expires.map_or("<forever>".into(), |end| time_left(now(), end)),
            issued.expires.map_or("<never>".into(), |end| end.to_string()),
            joined(issued.usages.iter().map(ToString::to_string).collect()),
            joined(issued.description.iter().cloned().collect()),
            joined(issued.groups.iter().map(ToString::to_string).collect()),
        ]
    };
    let heading = ["TOKEN", "TTL", "EXPIRES", "USAGES", "DESCRIPTION", "EXTRA GROUPS"];
    let text = || if all.is_empty() { String::new() } else { table(heading, all.iter().map(row)) };
    session.console.objects(&session.args, &all.iter().map(object).collect::<Vec<_>>(), text)
}
