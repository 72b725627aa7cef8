//! A partition of columns into penalty groups.
//!
//! The L1 term of a group is `|l1 * w|`, with the factor `l1_j` of each column. A group is stored as the penalty of its
//! first column and the ratios `l1_j / l1_first`, which differ from 1 only under standardization.

use std::collections::HashMap;

use super::spec::PenaltyFactors;
use crate::kernels::norm;

/// One column of a group.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Member {
    /// Its index among the partitioned columns.
    pub index: usize,
    /// The factor on its coefficients in the group's norm. It is 1 for the first member.
    pub scale: f64,
}

impl Member {
    #[inline(always)]
    pub fn unscaled(index: usize) -> Self {
        Self { index, scale: 1.0 }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct ColumnGroups {
    /// Group `g` is `members[offsets[g]..offsets[g + 1]]`.
    members: Vec<Member>,
    offsets: Vec<usize>,
    /// The group of each column.
    group_indices: Vec<u32>,
    /// The index of each group in the partition of all columns of X.
    ids: Vec<u32>,
}

impl ColumnGroups {
    /// Groups the columns of X by their `labels`. A column that has no L1 term, is constant or is excluded is a group of
    /// its own, which leaves the objective unchanged. Returns `None` if all groups are then single columns.
    pub fn from_labels(labels: &[u32], factors: &PenaltyFactors, mean_squares: &[f64]) -> Option<Self> {
        let (mut label_groups, mut group_count) = (HashMap::new(), 0);
        let assign_group = |(column, &label): (usize, &u32)| {
            let group = if factors.l1[column] > 0.0 && mean_squares[column] > 0.0 && !factors.excludes(column)
            {
                *label_groups.entry(label).or_insert(group_count)
            } else {
                group_count
            };
            group_count += u32::from(group == group_count);
            group
        };
        let group_indices: Vec<u32> = labels.iter().enumerate().map(assign_group).collect();
        if group_count as usize == labels.len() {
            return None;
        }
        let mut order: Vec<usize> = (0..labels.len()).collect();
        order.sort_by_key(|&column| group_indices[column]);
        let (mut members, mut offsets) = (Vec::with_capacity(labels.len()), vec![0]);
        for columns in order.chunk_by(|&a, &b| group_indices[a] == group_indices[b]) {
            members.push(Member::unscaled(columns[0]));
            members.extend(columns[1..].iter().map(|&index| Member {
                index,
                scale: factors.l1[index] / factors.l1[columns[0]],
            }));
            offsets.push(members.len());
        }
        Some(Self {
            members,
            offsets,
            group_indices,
            ids: (0..group_count).collect(),
        })
    }

    /// The partition of `columns`, which must consist of whole groups. `find_index` gives a column's index in `columns`.
    pub fn select(&self, columns: &[u32], find_index: impl Fn(u32) -> Option<usize>) -> Self {
        let mut selected = Self {
            members: Vec::with_capacity(columns.len()),
            offsets: vec![0],
            group_indices: vec![0; columns.len()],
            ids: Vec::new(),
        };
        for column in columns.iter().map(|&column| column as usize) {
            if self.get_first_column(column) != column {
                continue;
            }
            for &member in self.get_members(self.get_group(column)) {
                let index = find_index(member.index as u32).expect("the columns consist of whole groups");
                selected.members.push(Member { index, ..member });
                selected.group_indices[index] = selected.ids.len() as u32;
            }
            selected.offsets.push(selected.members.len());
            selected.ids.push(self.get_id(self.get_group(column)));
        }
        selected
    }

    pub fn group_count(&self) -> usize {
        self.ids.len()
    }

    #[inline]
    pub fn get_members(&self, group: usize) -> &[Member] {
        &self.members[self.offsets[group]..self.offsets[group + 1]]
    }

    /// The index of `group` in the partition of all columns of X, which [`Self::select`] preserves.
    #[inline]
    pub fn get_id(&self, group: usize) -> u32 {
        self.ids[group]
    }

    #[inline]
    fn get_group(&self, column: usize) -> usize {
        self.group_indices[column] as usize
    }

    /// The first member of the group of `column`.
    #[inline]
    pub fn get_first_column(&self, column: usize) -> usize {
        self.members[self.offsets[self.get_group(column)]].index
    }

    /// The first member of each group.
    pub fn iterate_first_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.group_count()).map(|group| self.get_members(group)[0].index)
    }

    /// `|D_g v_g|` for each group, where `values` is indexed by column.
    pub fn compute_norms(&self, values: &[f64]) -> Vec<f64> {
        self.reduce(|member| values[member.index] * member.scale)
    }

    /// `|inv(D_g) v_g|` for each group.
    pub fn compute_dual_norms(&self, values: &[f64]) -> Vec<f64> {
        self.reduce(|member| values[member.index] / member.scale)
    }

    /// For each column, the dual norm of its group.
    pub fn broadcast_dual_norms(&self, values: &[f64]) -> Vec<f64> {
        let norms = self.compute_dual_norms(values);
        self.group_indices
            .iter()
            .map(|&group| norms[group as usize])
            .collect()
    }

    /// The norm of each group's values. A single value keeps its sign.
    #[inline(always)]
    fn reduce(&self, compute_value: impl Fn(&Member) -> f64 + Copy) -> Vec<f64> {
        let compute_norm = |group: usize| match self.get_members(group) {
            [member] => compute_value(member),
            members => norm(members.iter().map(compute_value)),
        };
        (0..self.group_count()).map(compute_norm).collect()
    }

    /// All members of the groups that have a member in `columns`.
    pub fn complete_groups(&self, columns: &[u32]) -> Vec<u32> {
        let mut groups: Vec<usize> = columns
            .iter()
            .map(|&column| self.get_group(column as usize))
            .collect();
        groups.sort_unstable();
        groups.dedup();
        let members = groups.into_iter().flat_map(|group| self.get_members(group));
        members.map(|member| member.index as u32).collect()
    }

    /// Keeps those of the distinct `indices` into `columns` whose whole group is among them.
    pub fn retain_whole_groups(&self, indices: &mut Vec<usize>, columns: &[u32]) {
        let get_group = |index: usize| self.get_group(columns[index] as usize);
        let mut counts = vec![0; self.group_count()];
        for &index in indices.iter() {
            counts[get_group(index)] += 1;
        }
        indices.retain(|&index| counts[get_group(index)] == self.get_members(get_group(index)).len());
    }
}
