//! One attempt at a write. Each returns `None` if it lost a race, having given back what it took.

use super::{Call, Effect, Object, Registry, Reservation, Stored, Written, conflict, metadata};
use crate::cluster::{Error, ErrorKind, ObjectName, Result, error::Problems, items};

type Attempt<T> = Result<Option<Written<T>>>;

impl<T: Object> Registry<T> {
    pub(super) async fn insert(&self, mut object: T, call: &mut Call) -> Attempt<T> {
        call.step("prepare");
        let key = self.key(&ObjectName::of(object.meta()))?;
        metadata::stamp_new(object.meta_mut());
        self.strategy.prepare_for_create(&mut object);

        let mut reservation = Reservation::default();
        let written = async {
            self.admit(&mut object, None, (!self.is_dry_run).then_some(&mut reservation), call).await?;
            if self.is_dry_run && self.store.get(&key).await?.is_some() {
                return Err(conflict());
            }
            self.put(&key, &mut object, None, &mut reservation, call).await.map(|()| Effect::Created)
        }
        .await;
        self.conclude(object, written, reservation, call).await
    }

    pub(super) async fn replace(&self, stored: Stored<T>, mut object: T, call: &mut Call) -> Attempt<T> {
        call.step("prepare");
        self.check_preconditions(&object, &stored)?;
        let old = &stored.object;
        metadata::carry_over(object.meta_mut(), old.meta());
        self.strategy.prepare_for_update(&mut object, old);
        let is_finalized =
            old.meta().deletion_timestamp.is_some() && items(&object.meta().finalizers).is_empty();

        let mut reservation = Reservation::default();
        let written = async {
            let takes_values = !self.is_dry_run && !is_finalized;
            self.admit(&mut object, Some(old), takes_values.then_some(&mut reservation), call).await?;
            if is_finalized {
                object.clone_from(old);
                object.meta_mut().finalizers = None;
                self.erase(&stored, &mut reservation, call).await
            } else if object == *old {
                Ok(Effect::Unchanged)
            } else {
                self.give_up(old, Some(&object), &mut reservation).await?;
                self.put(&stored.key, &mut object, Some(&stored), &mut reservation, call).await?;
                Ok(Effect::Updated)
            }
        }
        .await;
        self.conclude(object, written, reservation, call).await
    }

    pub(super) async fn remove(&self, stored: Stored<T>, call: &mut Call) -> Attempt<T> {
        let (mut object, mut reservation) = (stored.object.clone(), Reservation::default());
        let written = if items(&object.meta().finalizers).is_empty() {
            self.erase(&stored, &mut reservation, call).await
        } else if object.meta().deletion_timestamp.is_some() {
            Ok(Effect::Terminating)
        } else {
            metadata::stamp_terminating(object.meta_mut());
            self.put(&stored.key, &mut object, Some(&stored), &mut reservation, call)
                .await
                .map(|()| Effect::Terminating)
        };
        self.conclude(object, written, reservation, call).await
    }

    fn check_preconditions(&self, object: &T, stored: &Stored<T>) -> Result<()> {
        let is_another = object.meta().uid.is_some() && object.meta().uid != stored.object.meta().uid;
        match metadata::version(object.meta())? {
            version if is_another || version.is_some_and(|version| version != stored.version) => {
                Err(conflict())
            }
            None if !self.strategy.allows_unconditional_update() => {
                Err(Error::invalid_field("metadata.resourceVersion", "is required for an update"))
            }
            _ => Ok(()),
        }
    }

    async fn admit(
        &self,
        object: &mut T,
        old: Option<&T>,
        into: Option<&mut Reservation>,
        call: &mut Call,
    ) -> Result<()> {
        call.step("validate");
        let Problems(mut problems) =
            metadata::validate(object.meta(), old.map(T::meta), |name| self.strategy.validate_name(name));
        problems.extend(self.strategy.validate(object));
        problems.extend(old.into_iter().flat_map(|old| self.strategy.validate_update(object, old)));
        let Some(allocator) = &self.allocator else { return Problems(problems).into_result() };
        call.step("allocate");
        allocator.admit(object, old, Problems(problems), into).await
    }

    async fn give_up(&self, old: &T, successor: Option<&T>, reservation: &mut Reservation) -> Result<()> {
        match &self.allocator {
            Some(allocator) if !self.is_dry_run => allocator.give_up(old, successor, reservation).await,
            _ => Ok(()),
        }
    }

    async fn put(
        &self,
        key: &str,
        object: &mut T,
        over: Option<&Stored<T>>,
        reservation: &mut Reservation,
        call: &mut Call,
    ) -> Result<()> {
        let ttl = self.strategy.ttl(object, over.and_then(|stored| stored.ttl));
        let read_at = object.meta_mut().resource_version.take();
        let bytes = serde_json::to_vec(object).map_err(|error| Error::new(ErrorKind::Invalid, error))?;
        if self.is_dry_run {
            object.meta_mut().resource_version = read_at;
            return Ok(crate::store::check_put(key, &bytes, ttl).map(drop)?);
        }
        call.step("write");
        reservation.keep_if_dropped();
        let version = self.store.put(key, &bytes, over.map(|stored| stored.version), ttl).await?;
        object.meta_mut().resource_version = Some(version.to_string());
        Ok(())
    }

    async fn erase(
        &self,
        stored: &Stored<T>,
        reservation: &mut Reservation,
        call: &mut Call,
    ) -> Result<Effect> {
        if !self.is_dry_run {
            call.step("queue releases");
            self.give_up(&stored.object, None, reservation).await?;
            call.step("write");
            self.store.delete(&stored.key, stored.version).await?;
        }
        Ok(Effect::Deleted)
    }

    /// Settles the values by what became of the write, and then runs the hook.
    async fn conclude(
        &self,
        object: T,
        written: Result<Effect>,
        reservation: Reservation,
        call: &mut Call,
    ) -> Attempt<T> {
        call.step("release");
        let effect = match written {
            // Either the old object or the new one may be stored, so the values of both stay taken.
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown => return Err(error),
            Err(error) => {
                call.leaked.extend(reservation.settle(false).await);
                return if error.kind() == ErrorKind::Conflict { Ok(None) } else { Err(error) };
            }
            Ok(effect) => effect,
        };
        call.leaked.extend(reservation.settle(true).await);

        call.step("hook");
        let hooked = match effect {
            Effect::Created if !self.is_dry_run => self.strategy.after_create(&object).await,
            Effect::Updated if !self.is_dry_run => self.strategy.after_update(&object).await,
            _ => Ok(()),
        };
        hooked.map_err(|error| {
            Error::new(ErrorKind::Hook, format!("it was written, but a hook failed: {error}"))
                .caused_by(error)
        })?;
        Ok(Some(Written { object: self.decorated(object), effect, leaked: Vec::new() }))
    }
}
