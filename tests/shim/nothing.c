/* An empty library, or a program that does nothing. */
int main(void)
{
    return 0;
}
