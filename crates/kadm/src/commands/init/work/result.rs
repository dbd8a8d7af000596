//! What `init` prints at its end.

use kadm_components::certificates::Ca;
use kadm_config::{Token, layout};
use kadm_discovery::tokens;
use kadm_engine::{Result, keystore::StoredCa, record::Record};
use kadm_host::now;
use serde_json::{Value, json};

use super::Init;
use crate::commands::invitation;

impl Init<'_> {
    /// Prints the result. The certificate key is the last line of `upload-certs`, where scripts look for it.
    pub async fn conclude(&self, show_join_command: bool, whole: bool) -> Result<()> {
        let ((run, master), args) = (self.parts(), &self.session.args);
        let key = self.uploaded_key.take().filter(|_| !args.is_on("skip-certificate-key-print") && !run.dry_run);
        let mut text = key
            .as_ref()
            .map(|key| format!("[upload-certs] Using certificate key:\n{}\n", key.expose()))
            .unwrap_or_default();
        let mut fields = json!({"node": master.node.name, "dryRun": run.dry_run, "certificateKey": key});
        let made = self.made_token.take();
        let given = self.record.tokens.first().and_then(|wanted| wanted.token.as_ref());
        let id = made.as_ref().or(given).map(Token::id).or(self.record.token_ids.first());
        let is_shown = !args.is_on("skip-token-print");
        if run.dry_run {
            text.push_str(crate::session::DRY_RUN);
        } else if show_join_command {
            let live = tokens::list(self.api().await?).await?;
            let issued = live.iter().find(|issued| is_shown && Some(issued.token.id()) == id && issued.is_live(now()));
            let ca = StoredCa::require(&run.files, &master.cluster, Ca::Kubernetes)?.bundle;
            let (api, endpoint) = (self.api().await?, master.cluster_endpoint());
            let invitation = match issued {
                Some(issued) => Some(invitation::Invitation::new(api, args.persona, endpoint, &ca, issued).await?),
                None => None,
            };

            text.push_str(&invitation::closing_words(
                args.persona,
                whole,
                invitation.as_ref(),
                key.as_ref(),
                &master.cluster,
            ));
            if let Some(located) = &self.session.located {
                let order = located.inventory.order(located.machine());
                if order.len() > 1 {
                    text += &format!(
                        "\nFor this inventory, go on in this order:\n{}",
                        crate::inventory::order_in_words(&order, 1)
                    );
                }
                fields["order"] = json!(order);
            }
            fields["join"] = invitation.map_or(Value::Null, |invitation| invitation.to_json());
            fields["kubeconfig"] = layout::ADMIN_CONF.into();
            fields["selfHosted"] = Record::is_self_hosted(&run.files)?.into();
        } else if let Some(token) = made.filter(|_| is_shown && !whole) {
            text.push_str(&format!("[bootstrap-token] Using token: {}\n", token.expose()));
            fields["token"] = json!(token);
        }
        self.session.console.result(&text, fields);
        Ok(())
    }
}
