use super::*;
use crate::Limits;
use crate::kernels::dot;
use crate::linalg::build_matrix;
use crate::random::hash_to_uniform;

const TERM: ScalarPenalty = ScalarPenalty {
    l1: 1.0,
    l2: 1.0,
    lower: f64::NEG_INFINITY,
    upper: f64::INFINITY,
};

#[test]
fn a_coordinate_minimum_meets_its_kkt_condition_at_zero_and_at_bounds() {
    let term = ScalarPenalty {
        lower: -0.25,
        upper: 1.0,
        ..TERM
    };
    for (linear, expected) in [(0.5, 0.0), (2.0, 0.5), (9.0, 1.0), (-2.0, -0.25)] {
        assert_eq!(term.minimize_coordinate(linear, 1.0, 0.0), expected);
        assert!(term.compute_kkt_violation(expected, linear - expected) <= 0.0);
    }
}

/// The block is that of a complete set of centered indicators, so it is singular.
#[test]
fn one_block_update_meets_the_kkt_condition_in_either_basis() {
    const SIZE: usize = 4;
    let shares = [0.6, 0.3, 0.099, 0.001];
    let matrix = build_matrix(SIZE, SIZE, |i, j| shares[i] * (f64::from(i == j) - shares[j])).unwrap();
    let hessians = [
        Limits::default()
            .run(0.0, &|_| true, |runtime| {
                BlockHessian::from_matrix(matrix.view(), runtime)
            })
            .unwrap(),
        BlockHessian::from_diagonal_minus_rank_one(shares.to_vec(), shares.to_vec()),
    ];
    let groups = ColumnGroups::from_labels(&[7; SIZE], &PenaltyFactors::uniform(SIZE, 1.0, 0.0), &shares);
    let penalty = GroupElasticNet {
        task_count: 2,
        column_groups: groups.as_ref(),
    };
    let compute_gradients = |coef: &[f64]| -> Vec<f64> {
        let errors: Vec<f64> = (0..2 * SIZE).map(|k| hash_to_uniform(k) - coef[k]).collect();
        (0..2 * SIZE)
            .map(|k| dot(&matrix[k % SIZE], &errors[k / SIZE * SIZE..]))
            .collect()
    };
    for hessian in &hessians {
        for (l1, l2) in [(1e-6, 0.0), (0.01, 0.0), (0.01, 0.5), (0.0, 0.5), (10.0, 0.0)] {
            let (term, mut coef) = (ScalarPenalty { l1, l2, ..TERM }, vec![1.0; 2 * SIZE]);
            let gradients = compute_gradients(&coef);
            hessian.minimize(term, &mut coef, &gradients, 0.0, &mut Vec::new());
            let violation =
                penalty.compute_kkt_violation(term, 0, &coef, &compute_gradients(&coef), &[1.0; SIZE]);
            assert!(violation < 1e-11, "l1={l1}, l2={l2}: {violation}");
            assert_eq!(coef == [0.0; 2 * SIZE], l1 > 1.0);
        }
    }
}

#[test]
fn a_selection_keeps_the_scales_and_ids_of_its_groups() {
    let factors = PenaltyFactors {
        l1: vec![2.0, 1.0, 6.0, 1.0, 1.0],
        ..PenaltyFactors::uniform(5, 0.0, 0.0)
    };
    // The last column is constant, so it leaves its group.
    let groups = ColumnGroups::from_labels(&[9, 4, 9, 4, 4], &factors, &[1.0, 1.0, 1.0, 1.0, 0.0]).unwrap();
    assert_eq!(groups.complete_groups(&[3, 4]), [1, 3, 4]);
    let columns = [4, 2, 0];
    let selected = groups.select(&columns, |column| {
        columns.iter().position(|&other| other == column)
    });
    assert_eq!([selected.get_id(0), selected.get_id(1)], [2, 0]);
    assert_eq!(selected.compute_norms(&[-1.0, 1.0, 4.0]), [-1.0, 5.0]);
    let mut indices = vec![0, 1];
    groups.retain_whole_groups(&mut indices, &columns);
    assert_eq!(indices, [0]);
}
