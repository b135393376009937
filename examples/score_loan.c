/* Score one applicant with the header that export_loan.py writes. */
#include <stdio.h>

#include "loan.h"

int main(void) {
    const double row[loan_n_variables] = {41, 30000, loan_code("region", "west")};
    const double probability = loan_probability(row);
    if (isnan(probability)) {
        fputs("A value is missing, or the model has never seen this region.\n", stderr);
        return 1;
    }
    printf("In C: %.17g\n", probability);
    return 0;
}
